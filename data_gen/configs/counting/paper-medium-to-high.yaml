# The binding paper's counting scenes (A.2.2): trained at medium diversity, tested at medium and at high.
base: null
canvas: 256
size: 28
diversity: medium
splits:
  train: {counts: 6-10, per_count: 400}
  test_id: {counts: 6-10, per_count: 400}
  test_ood: {counts: 11-15, per_count: 400}
  test_ood_diversity: {counts: 6-10, per_count: 400, diversity: high}
  test_ood_both: {counts: 11-15, per_count: 400, diversity: high}

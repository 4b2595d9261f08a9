# The binding paper's counting scenes (A.2.2): trained at high diversity, tested at high and at medium.
base: paper-medium-to-high
diversity: high
splits:
  train: {counts: 6-10, per_count: 400}
  test_id: {counts: 6-10, per_count: 400}
  test_ood: {counts: 11-15, per_count: 400}
  test_ood_diversity: {counts: 6-10, per_count: 400, diversity: medium}
  test_ood_both: {counts: 11-15, per_count: 400, diversity: medium}

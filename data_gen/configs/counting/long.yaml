# The demo's scenes, with more of them for training.
base: demo
splits:
  train: {counts: 7-10, per_count: 22000, diversity: random, dense: 0.6, overhang: 0.3}
  test_id: {counts: 6-10, per_count: 200}
  test_ood: {counts: 11-15, per_count: 200}
  test_ood_far: {counts: 16-30, per_count: 40, diversity: random}
  test_100: {counts: 100, per_count: 100, diversity: random, canvas: 768}

# An 8 x 8 grid, tested on up to three times as many objects as it is trained on.
base: tiny
canvas: 112
grid: 8
diversity: random
splits:
  # Dense scenes show several objects in one column, as every scene of 30 does.
  train: {counts: 4-10, per_count: 10000, dense: 0.4}
  test_id: {counts: 6-10, per_count: 100}
  test_ood: {counts: 11-15, per_count: 100}
  test_ood_far: {counts: 16-30, per_count: 100}

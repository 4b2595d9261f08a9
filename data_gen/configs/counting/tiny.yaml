# The paper's shapes and colours on a 6 x 6 grid, one cell to each image token of the tiny model.
base: null
canvas: 84
grid: 6
size: 10
gradient: true
diversity: high
splits:
  train: {counts: 6-10, per_count: 9600}
  test_id: {counts: 6-10, per_count: 200}
  test_ood: {counts: 11-15, per_count: 200}

# The binding paper's scenes, tested on up to ten times as many objects as they are trained on.
base: paper
# Dense scenes can be as narrow as one column, which a scene of 30 objects often fills.
dense_aspect: 8
splits:
  train: {counts: 7-10, per_count: 8000, diversity: random, dense: 0.6, overhang: 0.3}
  test_id: {counts: 6-10, per_count: 200}
  test_ood: {counts: 11-15, per_count: 200}
  test_ood_far: {counts: 16-30, per_count: 40, diversity: random}
  test_100: {counts: 100, per_count: 100, diversity: random, canvas: 768}

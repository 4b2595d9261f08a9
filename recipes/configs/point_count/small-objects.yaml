# How far does one trace go? The demo's pointing model on objects of half the size, seen at twice the resolution.
base: demo
modes: [point]
scenes:
  base: demo
  size: 14
  dense_aspect: 16
  splits:
    train: {counts: 7-10, per_count: 8000, diversity: random, dense: 0.6}
    test_id: {counts: 6-10, per_count: 40}
    test_ood: {counts: 11-15, per_count: 40}
    test_ood_far: {counts: 16-30, per_count: 10, diversity: random}
    test_50: {counts: 50, per_count: 100, diversity: random}
    test_100: {counts: 100, per_count: 100, diversity: random}
architecture: {image_size: 128}
max_steps: 3000

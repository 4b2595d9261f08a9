# A hundred of the binding paper's objects, on a canvas three times as wide as its own.
base: paper
canvas: 768
diversity: random
splits:
  test_100: {counts: 100, per_count: 200}

# For teaching a small model to count lists. It never sees a fruit before the test.
base: null
mixtures: [monotypic, repeats, unique]
splits:
  train:
    counts: 1-9
    per_count: 120
    items: [book, chair, lamp, spoon, kettle, pencil, hammer, sock, umbrella, key, teapot, stapler, cup, ladle]
  test_id: {counts: 1-9, per_count: 20}

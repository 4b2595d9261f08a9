# The CountScope paper's lists (section 7): one to nine fruits, in every form.
base: null
mixtures: [monotypic, repeats, unique]
questions: [general, specific]
splits:
  test: {counts: 1-9, per_count: 100}

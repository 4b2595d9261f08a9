# Every conjunction that is not held out is a target in training. A letter that is the target of one scene is then a
# distractor in others, and neither the colour nor the shape alone identifies a target.
base: free
trained: [
  red L, red T, red Γ,
  green T, green H, green F, green Γ,
  blue L, blue T, blue H, blue Γ,
  purple L, purple T, purple H, purple E, purple F, purple Γ,
  gray H, gray E, gray F, gray Γ,
  black L, black T, black E, black F, black Γ,
]
splits:
  # With the paper's two kinds of distractor, most letters' colours follow from the query and the letters before.
  train: {counts: 1, per_count: 24000, set_size: 1-12, random_distractors: 0.7}
  test_id: {counts: 1, per_count: 200}
  test_ood_targets: {counts: [2, 4, 8, 12], per_count: 50}
  test_ood_conjunctions: {counts: 1, per_count: 200, conjunctions: unseen}
  test_ood: {counts: [1, 2, 4, 8, 12], per_count: 50, conjunctions: unseen}

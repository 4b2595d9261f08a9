# The binding paper's visual search (A.2.1). Each split also has as many scenes again with no target.
base: null
canvas: 256
size: 22
spacing: 27
set_size: 50
trained: [red L, green T, blue H, purple E, gray F, black Γ]
unseen: [gray L, green E, green L, red E, red F, gray T, blue F, black H, blue E, red H]
splits:
  train: {counts: 1, per_count: 1000}
  test_id: {counts: 1, per_count: 50}
  test_ood_targets: {counts: [2, 10, 30, 40, 50], per_count: 50}
  test_ood_conjunctions: {counts: 1, per_count: 50, conjunctions: unseen}
  test_ood: {counts: [1, 2, 10, 30, 40, 50], per_count: 50, conjunctions: unseen}

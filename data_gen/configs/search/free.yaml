# The paper's letters, conjunctions and free placement, at its density: 12 letters on a quarter of its canvas.
base: paper
canvas: 128
set_size: 12
prompt: "{label}"
direct_prompt: "{label}"
splits:
  train: {counts: 1, per_count: 16000, set_size: 1-12}
  test_id: {counts: 1, per_count: 200}
  test_ood_targets: {counts: [2, 4, 8, 12], per_count: 50}
  test_ood_conjunctions: {counts: 1, per_count: 200, conjunctions: unseen}
  test_ood: {counts: [1, 2, 4, 8, 12], per_count: 50, conjunctions: unseen}

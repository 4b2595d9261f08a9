# The `tiny` model on the paper's own scenes: 256 px, free placement and a white canvas, in 8 x 8 image tokens.
base: tiny
modes: [point]
scenes:
  base: paper
  splits:
    train: {counts: 1-10, per_count: 4000}
    test_few: {counts: 1-5, per_count: 100}
    test_id: {counts: 6-10, per_count: 100}
    test_ood: {counts: 11-15, per_count: 100}
architecture: {patch_size: 32, vision_width: 64}
curriculum:
  one: {share: 0.15, objects: 1}
  few: {share: 0.25, objects: 4}
max_steps: 3000

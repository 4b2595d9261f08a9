# The bottleneck paper's first study (2.1, D.2.1): text is trained up to 99, and boards up to 49.
base: null
board: 19
cell: 14
white_within: 30
direct_prompt: How many {label} are there ?
splits:
  train: {counts: 0-49, per_count: 8192}
  train_text: {counts: 0-99, per_count: 8192, text: true}
  text_id: {counts: 0-49, per_count: 50, text: true}
  text_ve: {counts: 50-99, per_count: 50, text: true}
  text_fe: {counts: 100-120, per_count: 50, text: true}
  vision_id: {counts: 0-49, per_count: 50}
  vision_ve: {counts: 50-99, per_count: 50}
  vision_fe: {counts: 100-120, per_count: 50}

# The bottleneck paper's comparison (3.3). Every test is given with easy negatives and with hard ones.
base: null
board: 19
cell: 14
white_within: 30
direct_prompt: Is the number of {label} the same ?
splits:
  train: {counts: 0-49, per_count: 4096}
  train_text: {counts: 0-99, per_count: 4096, text: true}
  text_id: {counts: 0-49, per_count: 25, negatives: easy, text: true}
  text_ve: {counts: 50-99, per_count: 25, negatives: easy, text: true}
  text_fe: {counts: 100-120, per_count: 25, negatives: easy, text: true}
  vision_id: {counts: 0-49, per_count: 25, negatives: easy}
  vision_ve: {counts: 50-99, per_count: 25, negatives: easy}
  vision_fe: {counts: 100-120, per_count: 25, negatives: easy}
  text_id_hard: {counts: 0-49, per_count: 25, negatives: hard, text: true}
  text_ve_hard: {counts: 50-99, per_count: 25, negatives: hard, text: true}
  text_fe_hard: {counts: 100-120, per_count: 25, negatives: hard, text: true}
  vision_id_hard: {counts: 0-49, per_count: 25, negatives: hard}
  vision_ve_hard: {counts: 50-99, per_count: 25, negatives: hard}
  vision_fe_hard: {counts: 100-120, per_count: 25, negatives: hard}

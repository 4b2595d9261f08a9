# The same three regimes on an 8 x 8 board.
base: paper
board: 8
cell: 8
white_within: 12
splits:
  train: {counts: 0-19, per_count: 8192}
  train_text: {counts: 0-39, per_count: 8192, text: true}
  text_id: {counts: 0-19, per_count: 25, text: true}
  text_ve: {counts: 20-39, per_count: 25, text: true}
  text_fe: {counts: 40-48, per_count: 25, text: true}
  vision_id: {counts: 0-19, per_count: 25}
  vision_ve: {counts: 20-39, per_count: 25}
  vision_fe: {counts: 40-48, per_count: 25}

# The same on an 8 x 8 board.
base: paper
board: 8
cell: 8
white_within: 12
splits:
  train: {counts: 0-19, per_count: 4096}
  train_text: {counts: 0-39, per_count: 4096, text: true}
  text_id: {counts: 0-19, per_count: 12, negatives: easy, text: true}
  text_ve: {counts: 20-39, per_count: 12, negatives: easy, text: true}
  text_fe: {counts: 40-48, per_count: 12, negatives: easy, text: true}
  vision_id: {counts: 0-19, per_count: 12, negatives: easy}
  vision_ve: {counts: 20-39, per_count: 12, negatives: easy}
  vision_fe: {counts: 40-48, per_count: 12, negatives: easy}
  text_id_hard: {counts: 0-19, per_count: 12, negatives: hard, text: true}
  text_ve_hard: {counts: 20-39, per_count: 12, negatives: hard, text: true}
  text_fe_hard: {counts: 40-48, per_count: 12, negatives: hard, text: true}
  vision_id_hard: {counts: 0-19, per_count: 12, negatives: hard}
  vision_ve_hard: {counts: 20-39, per_count: 12, negatives: hard}
  vision_fe_hard: {counts: 40-48, per_count: 12, negatives: hard}

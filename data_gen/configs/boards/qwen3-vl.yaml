# The bottleneck paper's second study (2.2): 6 x 6 boards with a stone to each 32 px token of Qwen3-VL.
base: null
board: 6
cell: 32
# Qwen3-VL enlarges an image of under 256 x 256 pixels, which would put stones across tokens.
margin: 1
white_within: 5
splits:
  text: {counts: 0-20, per_count: 50, text: true}
  vision: {counts: 0-20, per_count: 50}

# The second study for SmolVLM, whose one view has 8 x 8 tokens of 64 px. Give the model --max-pixels 262144.
base: qwen3-vl
cell: 64

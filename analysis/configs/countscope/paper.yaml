# The paper's models, each of which needs a GPU:
#   lists:   Qwen/Qwen2.5-7B-Instruct and meta-llama/Meta-Llama-3-8B-Instruct
#   images:  Qwen/Qwen2.5-VL-7B-Instruct and OpenGVLab/InternVL3_5-8B-HF
# For the last two on lists (Table 6), use paper-text.

# Every kind of item at every count.
samples: 9
# The paper draws 500 configurations for Figure 5. Tables 12 and 16 have 576 pairs at most, over all kinds.
pairs: 576
grids: [3, 6, 10]
# Layers 21 to 26 of 28.
additivity_layers: [0.75, 0.93]
# A large model should need no repetition.
wording: {copies: 1}

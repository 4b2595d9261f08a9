# The `tiny` model, trained for longer on a larger grid, to count up to 30.
base: tiny
scenes: large
modes: [point]
count_to: 32
# Attention in the vision tower mixes the number of objects into every token.
architecture: {vision_layers: 0}
max_steps: 5000
weight_decay: 0
lr_scheduler_kwargs: {num_decay_steps: 0.4, decay_type: linear}
save_steps: 500

# The demo's pointing model, trained for longer on more scenes.
base: demo
modes: [point]
scenes: long
# With 9 x 9 image tokens, two objects seldom share one.
architecture: {image_size: 72}
max_steps: 11000
learning_rate: 6.0e-3

# The CountScope paper's images (section 7): one to nine shapes.
base: null
canvas: 280
size: 28
diversity: random
shapes: [circle, triangle, square, pentagon, hexagon, star, diamond, cross, heart]
colors: [blue, green, red, yellow, orange, brown, purple, cyan]
splits:
  test: {counts: 1-9, per_count: 100}

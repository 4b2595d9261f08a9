# Every conjunction that is not held out is a target in training. A letter that is the target of one scene is then a
# distractor in others, and neither the colour nor the shape alone identifies a target.
base: free
trained: [
  red L, red T, red Γ,
  green T, green H, green F, green Γ,
  blue L, blue T, blue H, blue Γ,
  purple L, purple T, purple H, purple E, purple F, purple Γ,
  gray H, gray E, gray F, gray Γ,
  black L, black T, black E, black F, black Γ,
]

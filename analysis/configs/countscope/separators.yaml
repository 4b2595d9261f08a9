# For a model that keeps its count in the separators: the experiments that would look for it in the items.
modality: text
carrier: separator
experiments: [types, emergence, additivity]
# Where the control of `list_count` reads its count, as `emergence` shows.
additivity_layers: [0.3, 0.7]

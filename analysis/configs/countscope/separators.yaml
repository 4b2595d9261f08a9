# For a model that keeps its count in the separators: the experiments that would look for it in the items.
modality: text
carrier: separator
experiments: [types, emergence, additivity]

base: paper
modality: text

"""From a dataset to batches: source -> augmentation -> conversation -> tokens -> collator.

Training example `index` of an `epoch` is a pure function of (seed, epoch, index); see `TrainingSet`.
"""

"""Datasets on disk: Parquet shards and a card, which plain `datasets.load_dataset` opens."""

from pointing.dataset.reading import Dataset
from pointing.dataset.writing import write_dataset

__all__ = ["Dataset", "write_dataset"]

"""Tokenizing examples before the first step, so that a bad one is refused by name and not hours into a run."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from pointing.config import Settings
from pointing.console import progress
from pointing.training.data.training_set import TrainingSet


class Lengths(Settings):
    """How many of one mode's examples have each number of tokens."""

    totals: dict[int, int]
    answers: dict[int, int]
    longest: tuple[int, int]
    """The index and the epoch of the longest example."""


def check_examples(sets: Mapping[str, TrainingSet], indices: np.ndarray, epochs: np.ndarray) -> dict[str, Lengths]:
    """Tokenize these draws in every mode, without decoding their images. A faulty one raises `UserError`."""
    conversations = next(iter(sets.values())).conversations
    lengths = np.zeros((len(sets), len(indices), 2), dtype=np.int32)
    for number in progress(range(len(indices)), "check examples", unit="rows"):
        conversation = conversations.get(indices[number].item(), epochs[number].item())
        for own, examples in zip(lengths, sets.values(), strict=True):
            example = examples.tokenize(conversation)
            own[number] = len(example.ids), len(example.ids) - example.prompt_length
    return {
        mode: Lengths(
            totals=Counter(totals.tolist()),
            answers=Counter(answers.tolist()),
            longest=(indices[totals.argmax()].item(), epochs[totals.argmax()].item()),
        )
        for mode, (totals, answers) in zip(sets, lengths.transpose(0, 2, 1), strict=True)
    }

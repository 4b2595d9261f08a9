"""Behavioural experiments: how accurately the model counts without any patching (Section 8)."""

import itertools
from collections.abc import Iterator, Sequence

from analysis.countscope.context import Context
from analysis.countscope.experiments.trials import COUNTS, QUESTION_PLACEMENTS, Record, Trials, accuracy_metrics
from data_gen.tasks.lists import Mixture, Separators

_MIXTURES: tuple[Mixture, ...] = ("monotypic", "repeats", "unique")
_SEPARATORS: tuple[Separators, ...] = ("various", "less", "more", "none")


def baseline(trials: Trials) -> Iterator[Record]:
    """Measure the accuracy on the contexts that the other experiments patch."""
    for question in QUESTION_PLACEMENTS:
        contexts = trials.sample_contexts(question=question)
        counts = trials.scope.counts(contexts)
        scores = accuracy_metrics(counts, [context.count for context in contexts])
        yield {"question": question} | scores | {"p_any_count": float(counts.sum(1).mean())}


def by_task(trials: Trials) -> Iterator[Record]:
    """Measure the accuracy by item mixture, question placement and question type (Tables 6 and 7)."""
    for mixture, question, specific in itertools.product(_MIXTURES, QUESTION_PLACEMENTS, (False, True)):
        contexts = [
            trials.stimuli.context(kinds, question, kinds[len(kinds) // 2] if specific else None)
            for kinds in _sample_kinds(trials, mixture)
        ]
        asks = "specific" if specific else "general"
        yield {"mixture": mixture, "question": question, "asks": asks} | _score(trials, contexts)


def by_layout(trials: Trials) -> Iterator[Record]:
    """Measure the accuracy by image size, object size and density (Table 8)."""
    for side, size, dense in itertools.product((280, 560), (14, 28, 56), (False, True)):
        scene_settings: Record = {"canvas": (side, side), "size": (size, size), "dense": dense}
        contexts = [
            trials.scope.images.context(kinds, "last", **scene_settings) for kinds in _sample_kinds(trials, "repeats")
        ]
        layout = {"image": f"{side} px", "objects": f"{size} px", "layout": "dense" if dense else "sparse"}
        yield layout | _score(trials, contexts)


def by_separator(trials: Trials) -> Iterator[Record]:
    """Measure the accuracy on lists with altered separators (Table 9)."""
    for mixture, question, separators in itertools.product(_MIXTURES, QUESTION_PLACEMENTS, _SEPARATORS):
        contexts = [
            trials.scope.lists.context(kinds, question, None, separators) for kinds in _sample_kinds(trials, mixture)
        ]
        yield {"mixture": mixture, "question": question, "separators": separators} | _score(trials, contexts)


def _sample_kinds(trials: Trials, mixture: Mixture) -> list[list[int]]:
    return [trials.item_kinds(mixture, count, sample) for count in COUNTS for sample in range(trials.samples)]


def _score(trials: Trials, contexts: Sequence[Context]) -> Record:
    return accuracy_metrics(trials.scope.counts(contexts), [context.count for context in contexts])

"""How well the model counts when nothing is patched (section 8)."""

import itertools
from collections.abc import Iterator, Sequence

from analysis.countscope.context import Context
from analysis.countscope.experiments.trials import COUNTS, PLACES, Record, Trials, accuracy
from data_gen.tasks.lists import Mixture, Separators

_MIXTURES: tuple[Mixture, ...] = ("monotypic", "repeats", "unique")
_SEPARATORS: tuple[Separators, ...] = ("various", "less", "more", "none")


def plain(trials: Trials) -> Iterator[Record]:
    """The contexts that the other experiments patch."""
    for question in PLACES:
        contexts = trials.draw(question=question)
        counts = trials.scope.counts(contexts)
        scores = accuracy(counts, [context.count for context in contexts])
        yield {"question": question} | scores | {"p_any_count": float(counts.sum(1).mean())}


def by_task(trials: Trials) -> Iterator[Record]:
    """Tables 6 and 7."""
    for mixture, question, specific in itertools.product(_MIXTURES, PLACES, (False, True)):
        contexts = [
            trials.stimuli.context(kinds, question, kinds[len(kinds) // 2] if specific else None)
            for kinds in _drawn(trials, mixture)
        ]
        asks = "specific" if specific else "general"
        yield {"mixture": mixture, "question": question, "asks": asks} | _scored(trials, contexts)


def by_layout(trials: Trials) -> Iterator[Record]:
    """Table 8."""
    for side, size, dense in itertools.product((280, 560), (14, 28, 56), (False, True)):
        looks: Record = {"canvas": (side, side), "size": (size, size), "dense": dense}
        contexts = [trials.scope.images.context(kinds, "last", **looks) for kinds in _drawn(trials, "repeats")]
        layout = {"image": f"{side} px", "objects": f"{size} px", "layout": "dense" if dense else "sparse"}
        yield layout | _scored(trials, contexts)


def by_separator(trials: Trials) -> Iterator[Record]:
    """Table 9."""
    for mixture, question, separators in itertools.product(_MIXTURES, PLACES, _SEPARATORS):
        contexts = [trials.scope.lists.context(kinds, question, None, separators) for kinds in _drawn(trials, mixture)]
        yield {"mixture": mixture, "question": question, "separators": separators} | _scored(trials, contexts)


def _drawn(trials: Trials, mixture: Mixture) -> list[list[int]]:
    return [trials.kinds(mixture, count, sample) for count in COUNTS for sample in range(trials.samples)]


def _scored(trials: Trials, contexts: Sequence[Context]) -> Record:
    return accuracy(trials.scope.counts(contexts), [context.count for context in contexts])

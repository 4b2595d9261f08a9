"""Moving a count from one context into another, online (4.3.2, 4.4, 4.6 and 4.7)."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch

from analysis.countscope.context import Context, Patch
from analysis.countscope.experiments.trials import COUNTS, PLACES, Record, Trials, accuracy
from analysis.countscope.metrics import probability
from analysis.countscope.scope import CountScope
from analysis.countscope.stimuli import KINDS
from data_gen.tasks.lists import Mixture

_PATCHED = {"both": ("items", "separators"), "elements": ("items",), "separators": ("separators",)}
_MIXTURES: tuple[Mixture, ...] = ("monotypic", "unique")


def continued_count(source: int, target: int, k: int) -> int:
    """Table 12."""
    return source + target - k


def maximum_count(source: int, target: int, k: int) -> int:
    """Table 16."""
    return max(source, target - k)


def moved(scope: CountScope, source: Context, target: Context, k: int, start: int, patched: str = "both") -> Context:
    """The source's last `k` items, or the separators between them, over the target's from item `start` on."""
    patches = []
    for part in _PATCHED[patched]:
        given, places = getattr(source, part)[source.count - k :], getattr(target, part)[start:]
        patches += [Patch(at, scope.states(source, own)) for own, at in zip(given, places, strict=False) if own]
    return target.patched(*patches)


def continued(trials: Trials) -> Iterator[Record]:
    """Tables 3 and 13-15. `p_next` is how much of the source's count plus one the item after the patch holds."""
    for condition, pairs in _conditions(trials, continued_count):
        k, move = condition["k"], partial(moved, trials.scope, k=condition["k"], start=0, patched=condition["patched"])
        patched = trials.scope.counts(itertools.starmap(move, pairs))
        expected = [continued_count(source.count, target.count, k) for source, target in pairs]
        record = condition | trials.influence([target for _, target in pairs], patched, expected) | {"p_next": None}
        if condition["patched"] == "both" and (longer := [pair for pair in pairs if pair[1].count > k]):
            held = trials.scope.decode((move(source, target), trials.held(target, k)) for source, target in longer)
            record["p_next"] = probability(held, [source.count + 1 for source, _ in longer]).mean()
        yield record


def maximum(trials: Trials) -> Iterator[Record]:
    """Tables 4 and 17-19."""
    for condition, pairs in _conditions(trials, maximum_count):
        for which, longer in (("shorter", False), ("longer", True)):
            if own := [(source, target) for source, target in pairs if (source.count > target.count) == longer]:
                k, parts = condition["k"], condition["patched"]
                patched = trials.scope.counts(moved(trials.scope, *it, k, it[1].count - k, parts) for it in own)
                expected = [maximum_count(source.count, target.count, k) for source, target in own]
                yield {"source": which} | condition | trials.influence([it[1] for it in own], patched, expected)


def _conditions(
    trials: Trials, hypothesis: Callable[[int, int, int], int]
) -> Iterator[tuple[Record, list[tuple[Context, Context]]]]:
    """Pairs in which the hypothesis expects the target's own answer are left out: their CI is 0 whatever happens."""
    for question, k in itertools.product(PLACES, (1, 2, 3)):
        pairs = trials.draw_pairs(question, lambda s, t, k=k: min(s, t) >= k and hypothesis(s, t, k) != t)  # type: ignore[misc]
        for patched in _PATCHED if k > 1 and trials.stimuli is trials.scope.lists else ["both"]:
            yield {"question": question, "patched": patched, "k": k}, pairs


def additivity(trials: Trials) -> Iterator[Record]:
    """Tables 5 and 20: add to the last item the mean difference between its position and one `k` further on."""
    scope, longest = trials.scope, trials.draw(counts=[KINDS])
    means = torch.stack(
        [scope.states(it, [trials.held(it, at)[-1] for at in range(KINDS)]).float() for it in longest]
    ).mean(0)
    tasks = {"same": trials.stimuli.context}
    if trials.stimuli is scope.lists:
        tasks["other"] = partial(scope.lists.context, words=scope.wording.other_items)
    for (items, make), k in itertools.product(tasks.items(), (1, 2, 3, 4)):
        drawn = itertools.product(range(trials.samples), COUNTS[:-k])
        targets = [make(trials.kinds("monotypic", count, sample)) for sample, count in drawn]
        patched = scope.counts(_shifted(trials, target, means, k) for target in targets)
        expected = [target.count + k for target in targets]
        scores = trials.influence(targets, patched, expected) | {"accuracy": accuracy(patched, expected)["accuracy"]}
        yield {"items": items, "k": k} | scores


def _shifted(trials: Trials, target: Context, means: torch.Tensor, k: int) -> Context:
    """Each layer gets its unpatched activation plus the step. Added at every layer, the steps would pile up."""
    item, step = trials.held(target, -1), means[:, [target.count - 1 + k]] - means[:, [target.count - 1]]
    return target.patched(Patch(item, trials.scope.states(target, item) + step, layers=trials.additivity_layers))


def separator_shortcut(trials: Trials) -> Iterator[Record]:
    """Table 21: every separator gets the activations of the first."""
    scope = trials.scope
    for mixture, count in itertools.product(_MIXTURES, COUNTS[2:]):
        contexts = trials.draw(mixture, counts=[count])
        patched = scope.counts(
            it.patched(*(Patch(own, scope.states(it, it.separators[0])) for own in it.separators[1:]))
            for it in contexts
        )
        drop = (scope.counts(contexts) - patched)[:, count].mean()
        yield {"mixture": mixture, "count": count, "n": len(contexts), "drop": drop}

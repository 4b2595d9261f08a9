"""Where in its input the model keeps the count (4.2). All patching here is offline."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from analysis.countscope.context import EVERY_LAYER, Context, Patch
from analysis.countscope.experiments.trials import COUNTS, Record, Trials, joined
from analysis.countscope.metrics import indirect_effect, kl_divergence, logit_difference, probability

_PARTS = {"content": "context", "question": "question"}
_WINDOWS = 7
"""Four layers each, in the paper's 28."""


def erasing(trials: Trials) -> Iterator[Record]:
    """Table 10, and the same with the part's mean over all tokens and contexts in place of zero."""
    scope, contexts = trials.scope, trials.draw(question="last")
    true = [context.count for context in contexts]
    before = probability(scope.counts(contexts), true)
    for part, name in _PARTS.items():
        means = [scope.states(context, getattr(context, part)).float().mean(1, keepdim=True) for context in contexts]
        for patch, values in (("zero", 0.0), ("mean", torch.stack(means).mean(0))):
            erased = (context.patched(Patch(getattr(context, part), values), online=False) for context in contexts)
            drops = before - probability(scope.counts(erased), true)
            yield {"part": name, "patch": patch, "n": len(true), "drop": drops.mean(), "drop_sd": drops.std()}


def swapping(trials: Trials) -> Iterator[Record]:
    """Does the answer follow a swapped context, or a swapped question? With every metric of Table 1."""
    scope, pairs = trials.scope, trials.draw_pairs("last", lambda source, target: source != target)
    sources, targets = zip(*pairs, strict=True)
    expected, rival = ([context.count for context in contexts] for contexts in (sources, targets))

    def with_question(context: Context, other: Context) -> Context:
        return context.patched(Patch(context.question, scope.states(other, other.question)), online=False)

    # Lists differ in length, so a target with the source's list is laid out as the source with the target's question.
    for part, swapped in (("context", pairs), ("question", [pair[::-1] for pair in pairs])):
        patched = scope.counts(itertools.starmap(with_question, swapped))
        yield (
            {"part": part}
            | trials.influence(targets, patched, expected)
            | {
                "indirect_effect": np.median(indirect_effect(scope.counts(targets), patched, expected, rival)),
                "logit_difference": logit_difference(patched, expected, rival).mean(),
                "kl_from_source": kl_divergence(patched, scope.counts(sources)).mean(),
            }
        )


def last_item(trials: Trials) -> Iterator[Record]:
    """For each item: what the true count loses when it is zeroed, and how much its surroundings hold (Figure 3)."""
    scope = trials.scope
    for count in COUNTS[1:]:
        contexts = trials.draw(question="last", counts=[count])
        before = scope.counts(contexts)[:, count].mean()
        every = list(itertools.product(range(count), contexts))
        zeroed = scope.counts(it.patched(Patch(it.items[item], 0.0), online=False) for item, it in every)
        decoded = scope.decode((it, trials.stimuli.around(it, item)) for item, it in every)
        after, held = (it[:, count].reshape(count, -1).mean(1) for it in (zeroed, decoded))
        for item in range(count):
            yield {"count": count, "item": item + 1, "drop": before - after[item], "p_true": held[item]}


def background(trials: Trials) -> Iterator[Record]:
    """Table 2, over all layers, and Figure 9's windows of layers, on 1 to 5 objects."""
    scope, images = trials.scope, trials.scope.images
    blocks = np.array_split(np.arange(scope.layers) / scope.layers, min(_WINDOWS, scope.layers))
    windows = [EVERY_LAYER, *((float(block[0]), float(block[-1])) for block in blocks)]
    for cells, looks in {(it := images.grid(cells))["grid"]: it for cells in trials.grids}.items():
        drawn = itertools.product(range(trials.samples), COUNTS[:5])
        contexts = [images.context(trials.kinds("monotypic", n, sample), "last", **looks) for sample, n in drawn]
        regions = {
            "foreground": [joined(it.items) for it in contexts],
            "background": [tuple(at for at in it.content if at not in joined(it.items)) for it in contexts],
        }
        for (region, tokens), layers in itertools.product(regions.items(), windows):
            readings = [(context, own) for context, own in zip(contexts, tokens, strict=True) if own]
            held = probability(scope.decode(readings, layers=layers, online=False), [it.count for it, _ in readings])
            where = {"grid": f"{cells}x{cells}", "region": region, "from_depth": layers[0], "to_depth": layers[1]}
            yield where | {"n": len(held), "p_true": held.mean()}

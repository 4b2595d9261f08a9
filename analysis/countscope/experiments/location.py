"""Experiments on which part of the input holds the count (Section 4.2). All patches here are applied offline."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from analysis.countscope.context import ALL_LAYERS, Context, Patch
from analysis.countscope.experiments.trials import COUNTS, Record, Trials, merge_positions
from analysis.countscope.metrics import indirect_effect, kl_divergence, logit_difference, probability

_PARTS = {"content": "context", "question": "question"}
_NUM_WINDOWS = 7
"""The number of layer windows. Each has four layers in the paper's 28-layer model."""


def erasing(trials: Trials) -> Iterator[Record]:
    """Measure the drop in the true count's probability when the context or the question is erased (Table 10).

    A part is erased by zero patching, and also by patching in its mean over all tokens and contexts.
    """
    scope, contexts = trials.scope, trials.sample_contexts(question="last")
    true = [context.count for context in contexts]
    before = probability(scope.counts(contexts), true)
    for part, name in _PARTS.items():
        means = [scope.states(context, getattr(context, part)).float().mean(1, keepdim=True) for context in contexts]
        for patch, values in (("zero", 0.0), ("mean", torch.stack(means).mean(0))):
            erased = (context.patched(Patch(getattr(context, part), values), online=False) for context in contexts)
            drops = before - probability(scope.counts(erased), true)
            yield {"part": name, "patch": patch, "n": len(true), "drop": drops.mean(), "drop_sd": drops.std()}


def swapping(trials: Trials) -> Iterator[Record]:
    """Test whether the answer follows a swapped context or a swapped question, with every metric of Table 1."""
    scope, pairs = trials.scope, trials.sample_pairs("last", lambda source, target: source != target)
    sources, targets = zip(*pairs, strict=True)
    expected, rival = ([context.count for context in contexts] for contexts in (sources, targets))

    def with_question(context: Context, donor: Context) -> Context:
        return context.patched(Patch(context.question, scope.states(donor, donor.question)), online=False)

    # Lists differ in length, so a swapped context is built as the source patched with the target's question.
    for part, swapped in (("context", pairs), ("question", [pair[::-1] for pair in pairs])):
        patched = scope.counts(itertools.starmap(with_question, swapped))
        table_1_metrics = {
            "indirect_effect": np.median(indirect_effect(scope.counts(targets), patched, expected, rival)),
            "logit_difference": logit_difference(patched, expected, rival).mean(),
            "kl_from_source": kl_divergence(patched, scope.counts(sources)).mean(),
        }
        yield {"part": part} | trials.influence_metrics(targets, patched, expected) | table_1_metrics


def last_item(trials: Trials) -> Iterator[Record]:
    """Measure the effect of zeroing each item, and decode the total from it and its neighbours (Figure 3)."""
    scope = trials.scope
    for count in COUNTS[1:]:
        contexts = trials.sample_contexts(question="last", counts=[count])
        before = scope.counts(contexts)[:, count].mean()
        trial_items = list(itertools.product(range(count), contexts))
        zeroed = scope.counts(
            context.patched(Patch(context.items[item], 0.0), online=False) for item, context in trial_items
        )
        decoded = scope.decode(
            (context, trials.stimuli.item_with_neighbours(context, item)) for item, context in trial_items
        )
        after = zeroed[:, count].reshape(count, -1).mean(1)
        p_true = decoded[:, count].reshape(count, -1).mean(1)
        for item in range(count):
            yield {"count": count, "item": item + 1, "drop": before - after[item], "p_true": p_true[item]}


def background(trials: Trials) -> Iterator[Record]:
    """Decode the count from the foreground and from the background of images with 1 to 5 objects.

    The patch covers all layers for Table 2, and one window of layers at a time for Figure 9.
    """
    scope, images = trials.scope, trials.scope.images
    blocks = np.array_split(np.arange(scope.layers) / scope.layers, min(_NUM_WINDOWS, scope.layers))
    windows = [ALL_LAYERS, *((float(block[0]), float(block[-1])) for block in blocks)]
    # Several requested grids can fall back to the same actual grid, which is then run only once.
    grids = {settings["grid"]: settings for settings in map(images.grid, trials.grids)}
    for cells, scene_settings in grids.items():
        combinations = itertools.product(range(trials.samples), COUNTS[:5])
        contexts = [
            images.context(trials.item_kinds("monotypic", count, sample), "last", **scene_settings)
            for sample, count in combinations
        ]
        regions = {
            "foreground": [merge_positions(context.items) for context in contexts],
            "background": [
                tuple(position for position in context.content if position not in merge_positions(context.items))
                for context in contexts
            ],
        }
        for (region, tokens), layers in itertools.product(regions.items(), windows):
            readings = [(context, positions) for context, positions in zip(contexts, tokens, strict=True) if positions]
            decoded = scope.decode(readings, layers=layers, online=False)
            p_true = probability(decoded, [context.count for context, _ in readings])
            condition = {"grid": f"{cells}x{cells}", "region": region, "from_depth": layers[0], "to_depth": layers[1]}
            yield condition | {"n": len(p_true), "p_true": p_true.mean()}

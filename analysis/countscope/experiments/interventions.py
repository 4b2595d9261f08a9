"""Experiments that patch a count from one context into another, online (Sections 4.3.2, 4.4, 4.6 and 4.7)."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch

from analysis.countscope.context import Context, Patch
from analysis.countscope.experiments.trials import COUNTS, QUESTION_PLACEMENTS, Record, Trials, accuracy_metrics
from analysis.countscope.metrics import probability
from analysis.countscope.scope import CountScope
from analysis.countscope.stimuli import NUM_KINDS
from data_gen.tasks.lists import Mixture

_PATCHED_PARTS = {"both": ("items", "separators"), "elements": ("items",), "separators": ("separators",)}
_MIXTURES: tuple[Mixture, ...] = ("monotypic", "unique")


def continued_count(source: int, target: int, k: int) -> int:
    """Return the answer expected if counting continues from the patched items (Table 12)."""
    return source + target - k


def maximum_count(source: int, target: int, k: int) -> int:
    """Return the answer expected if the model reports the largest latent count (Table 16)."""
    return max(source, target - k)


def patch_last_items(
    scope: CountScope, source: Context, target: Context, k: int, start: int, patched: str = "both"
) -> Context:
    """Patch the source's last `k` items, the separators between them, or both, into the target from item `start`."""
    patches = []
    for part in _PATCHED_PARTS[patched]:
        source_groups = getattr(source, part)[source.count - k :]
        target_groups = getattr(target, part)[start:]
        for source_tokens, target_tokens in zip(source_groups, target_groups, strict=False):
            if source_tokens:
                patches.append(Patch(target_tokens, scope.states(source, source_tokens)))
    return target.patched(*patches)


def continued(trials: Trials) -> Iterator[Record]:
    """Test whether counting continues from patched items (Tables 3 and 13-15).

    `p_next` is the probability that the item after the patch decodes as the source's count plus one.
    """
    for condition, pairs in _conditions(trials, continued_count):
        k = condition["k"]
        patch = partial(patch_last_items, trials.scope, k=k, start=0, patched=condition["patched"])
        patched = trials.scope.counts(itertools.starmap(patch, pairs))
        expected = [continued_count(source.count, target.count, k) for source, target in pairs]
        scores = trials.influence_metrics([target for _, target in pairs], patched, expected)
        with_next_item = [(source, target) for source, target in pairs if target.count > k]
        p_next = None
        if condition["patched"] == "both" and with_next_item:
            decoded = trials.scope.decode(
                (patch(source, target), trials.carrier_tokens(target, k)) for source, target in with_next_item
            )
            p_next = probability(decoded, [source.count + 1 for source, _ in with_next_item]).mean()
        yield condition | scores | {"p_next": p_next}


def maximum(trials: Trials) -> Iterator[Record]:
    """Test whether the answer is the largest latent count in the context (Tables 4 and 17-19)."""
    for condition, pairs in _conditions(trials, maximum_count):
        k, parts = condition["k"], condition["patched"]
        for source_length, is_longer in (("shorter", False), ("longer", True)):
            subset = [(source, target) for source, target in pairs if (source.count > target.count) == is_longer]
            if not subset:
                continue
            patched = trials.scope.counts(
                patch_last_items(trials.scope, source, target, k, target.count - k, parts) for source, target in subset
            )
            expected = [maximum_count(source.count, target.count, k) for source, target in subset]
            scores = trials.influence_metrics([target for _, target in subset], patched, expected)
            yield {"source": source_length} | condition | scores


def _conditions(
    trials: Trials, hypothesis: Callable[[int, int, int], int]
) -> Iterator[tuple[Record, list[tuple[Context, Context]]]]:
    """Yield each condition with its (source, target) pairs.

    Pairs for which the hypothesis expects the target's own answer are excluded, because their CI is always 0.
    """

    def is_informative(source: int, target: int, k: int) -> bool:
        return min(source, target) >= k and hypothesis(source, target, k) != target

    for question, k in itertools.product(QUESTION_PLACEMENTS, (1, 2, 3)):
        pairs = trials.sample_pairs(question, partial(is_informative, k=k))
        has_separators = k > 1 and trials.stimuli is trials.scope.lists
        for patched in _PATCHED_PARTS if has_separators else ["both"]:
            yield {"question": question, "patched": patched, "k": k}, pairs


def additivity(trials: Trials) -> Iterator[Record]:
    """Add the mean difference between positions n + k and n to the last item, at position n (Tables 5 and 20)."""
    scope, longest = trials.scope, trials.sample_contexts(counts=[NUM_KINDS])
    states = []
    for context in longest:
        last_tokens = [trials.carrier_tokens(context, item)[-1] for item in range(NUM_KINDS)]
        states.append(scope.states(context, last_tokens).float())
    means = torch.stack(states).mean(0)
    context_builders = {"same": trials.stimuli.context}
    if trials.stimuli is scope.lists:
        context_builders["other"] = partial(scope.lists.context, words=scope.wording.other_items)
    for (items, build_context), k in itertools.product(context_builders.items(), (1, 2, 3, 4)):
        combinations = itertools.product(range(trials.samples), COUNTS[:-k])
        targets = [build_context(trials.item_kinds("monotypic", count, sample)) for sample, count in combinations]
        patched = scope.counts(_add_count_vector(trials, target, means, k) for target in targets)
        expected = [target.count + k for target in targets]
        scores = trials.influence_metrics(targets, patched, expected) | {
            "accuracy": accuracy_metrics(patched, expected)["accuracy"]
        }
        yield {"items": items, "k": k} | scores


def _add_count_vector(trials: Trials, target: Context, means: torch.Tensor, k: int) -> Context:
    """Patch the last item to shift its count by `k`.

    Each layer is set to its unpatched activation plus the step, because adding at every layer would accumulate.
    """
    item = trials.carrier_tokens(target, -1)
    step = means[:, [target.count - 1 + k]] - means[:, [target.count - 1]]
    return target.patched(Patch(item, trials.scope.states(target, item) + step, layers=trials.additivity_layers))


def separator_shortcut(trials: Trials) -> Iterator[Record]:
    """Measure the drop in the true count's probability when every separator is patched with the first (Table 21)."""
    scope = trials.scope

    def copy_first_separator(context: Context) -> Context:
        first, *others = context.separators
        return context.patched(*(Patch(separator, scope.states(context, first)) for separator in others))

    for mixture, count in itertools.product(_MIXTURES, COUNTS[2:]):
        contexts = trials.sample_contexts(mixture, counts=[count])
        patched = scope.counts(map(copy_first_separator, contexts))
        drop = (scope.counts(contexts) - patched)[:, count].mean()
        yield {"mixture": mixture, "count": count, "n": len(contexts), "drop": drop}

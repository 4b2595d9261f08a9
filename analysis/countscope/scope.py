"""CountScope (4.1): read the count that activations hold by moving them into a context with nothing to count."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
import torch

from analysis.countscope.context import EVERY_LAYER, Context, Depths, Patch
from analysis.countscope.numerals import MOST
from analysis.countscope.runner import Passes
from analysis.countscope.stimuli import Images, Lists, Wording
from pointing.errors import UserError
from pointing.inference.pointer import Pointer

Reading = tuple[Context, Sequence[int]]
"""A source, and the positions in it."""

_MOST_AT_ONCE = 32
_KEPT_BYTES = 2 * 10**9


class CountScope:
    """A model, the `lists` and `images` to ask it about, and the runs that it has already made.

    Results are arrays of (contexts, 21): the probability that the model goes on with each count from 0 to 20. What
    a row lacks of 1 is the probability of anything else.
    """

    def __init__(self, pointer: Pointer, wording: Wording | None = None, seed: int = 0) -> None:
        self.pointer, self.wording = pointer, wording or Wording()
        self.lists, self.images = Lists(pointer, self.wording, seed), Images(pointer, self.wording, seed)
        self.layers: int = pointer.chat.family.config.get_text_config().num_hidden_layers
        self._passes, self._blank = Passes(pointer), cache(self.images.blank)
        self._counts: dict[Context, np.ndarray] = {}
        self._states: OrderedDict[Context, torch.Tensor] = OrderedDict()

    def counts(self, contexts: Iterable[Context]) -> np.ndarray:
        """What the model answers in each context, patched or not. Contexts are taken a batch at a time."""
        rows = []
        for batch in self._batches(contexts):
            answers = {context: self._counts[context] for context in batch if context in self._counts}
            if new := [context for context in dict.fromkeys(batch) if context not in answers]:
                states, probabilities = self._passes.run(new, self._clean_states(new))
                answers |= zip(new, probabilities(), strict=True)
                for context, own in zip(new, states, strict=True):
                    if not context.patches:
                        self._counts[context] = answers[context]
                        self._keep(context, own)
            rows += [answers[context] for context in batch]
        return np.array(rows).reshape(-1, MOST + 1)

    def states(self, context: Context, positions: Sequence[int] | None = None) -> torch.Tensor:
        """The residual stream, (layers + 1, positions, width), from the embedding to the last layer's output."""
        if context not in self._states:
            self._keep(context, self._passes.run([context], self._clean_states([context]))[0][0])
        self._states.move_to_end(context)
        return self._states[context][:, list(range(len(context.ids)) if positions is None else positions)]

    def decode(
        self,
        readings: Iterable[Reading],
        *,
        layers: Depths = EVERY_LAYER,
        online: bool = True,
        into: Context | None = None,
    ) -> np.ndarray:
        """The count that is held at each (source, positions).

        Text takes the place of a list's one item, `Wording.copies` times over, or once that of the one item of `into`.
        Image tokens go into the same places of a blank image.
        """

        def target(source: Context, positions: Sequence[int]) -> Context:
            if not positions:
                raise UserError("there is no token to decode: does the tokenizer join separators to their items?")
            if into is None and source.scene and set(positions) <= set(source.content):
                blank = self._blank(source.scene.size)
                places = [blank.content[source.content.index(position)] for position in positions]
            else:
                positions = [*positions] * (1 if into else self.wording.copies)
                blank = (into or self.lists.placeholder).stretched(len(positions))
                places = list(blank.items[0])
            return blank.patched(Patch(places, self.states(source, positions), layers=layers), online=online)

        return self.counts(itertools.starmap(target, readings))

    def _batches(self, contexts: Iterable[Context]) -> Iterator[list[Context]]:
        for _, alike in itertools.groupby(contexts, lambda context: (context.numerals, context.scene is None)):
            while batch := list(itertools.islice(alike, min(self.pointer.backend.batch_size, _MOST_AT_ONCE))):
                yield batch

    def _clean_states(self, batch: Sequence[Context]) -> list[torch.Tensor | None]:
        return [None if context.online or not context.patches else self.states(context.unpatched) for context in batch]

    def _keep(self, context: Context, states: torch.Tensor) -> None:
        self._states[context] = states[:, : len(context.ids)].clone()
        while len(self._states) > 1 and sum(kept.nbytes for kept in self._states.values()) > _KEPT_BYTES:
            self._states.popitem(last=False)

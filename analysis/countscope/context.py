"""A question up to where its number is due, and the patches that act on it (2.1)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import torch

from analysis.countscope.numerals import Numerals
from pointing.errors import UserError
from pointing.example import Example

Positions = tuple[int, ...]
Depths = tuple[float, float]
"""A range of layers, both ends included, as fractions of the depth: 0 is the embedding, and 1 the last output."""

EVERY_LAYER: Depths = (0, 1)


def check_depths(layers: Depths) -> None:
    if not 0 <= layers[0] <= layers[1] <= 1:
        raise UserError(f"layers are two rising fractions of the depth, from 0 to 1, not {layers}")


@dataclass(frozen=True, eq=False)
class Patch:
    """Puts `values`, (layers + 1, positions, width), in the residual stream at `positions`, or with `adds` adds them.

    If the two differ in number, they are matched from the end, and the first value serves for any that are missing.
    Values of 0 are zero patching, another run's are interchange patching, and a mean over runs is mean patching.
    """

    positions: Sequence[int]
    values: torch.Tensor | float
    _: KW_ONLY
    layers: Depths = EVERY_LAYER
    adds: bool = False

    def __post_init__(self) -> None:
        check_depths(self.layers)

    def apply(self, states: torch.Tensor, layer: int, depth: int, start: int = 0) -> None:
        """Change one example's `states`, (tokens from `start` on, width), as they enter a `layer`."""
        if not round(self.layers[0] * depth) <= layer <= round(self.layers[1] * depth):
            return
        values, rows = self.values, [position - start for position in self.positions]
        if isinstance(values, torch.Tensor):
            values = values[layer, [max(0, values.shape[1] - len(rows) + at) for at in range(len(rows))]].to(states)
        states[rows] = states[rows] + values if self.adds else values


@dataclass(frozen=True)
class Context:
    """Tokens that a count is about to follow. Every position counts from the first of `ids`."""

    ids: tuple[int, ...]
    numerals: Numerals
    count: int
    """The right answer."""
    items: tuple[Positions, ...]
    """The tokens of each item, object or point, in reading order."""
    separators: tuple[Positions, ...] = ()
    content: Positions = ()
    """The whole list or image."""
    question: Positions = ()
    """The rest of the user's message."""
    scene: Example | None = None
    """Where the image comes from, if there is one."""
    patches: tuple[Patch, ...] = ()
    online: bool = True

    def patched(self, *patches: Patch, online: bool | None = None) -> "Context":
        """Online, everything after a patch is computed anew. Offline, only what follows the user's message is.

        None leaves that as it is: online, unless an earlier patch said otherwise.
        """
        if outside := [at for patch in patches for at in patch.positions if not 0 <= at < len(self.ids)]:
            raise UserError(f"there is no position {outside[0]} in a context of {len(self.ids)} tokens")
        return replace(self, patches=(*self.patches, *patches), online=self.online if online is None else online)

    @property
    def unpatched(self) -> "Context":
        return replace(self, patches=(), online=True)

    @property
    def message_end(self) -> int:
        """The first position after the user's message."""
        return 1 + max(*self.content, *self.question, *self.items[-1] if self.items else (), 0)

    def stretched(self, tokens: int) -> "Context":
        """A placeholder, with its one item made `tokens` long."""
        [item] = self.items
        start, shift = item[0], tokens - len(item)
        ids = (*self.ids[:start], *[self.ids[item[-1]]] * tokens, *self.ids[item[-1] + 1 :])
        slot, question = tuple(range(start, start + tokens)), tuple(at + shift * (at > start) for at in self.question)
        return replace(self, ids=ids, items=(slot,), content=slot, question=question)

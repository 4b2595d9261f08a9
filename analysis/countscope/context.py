"""A tokenized counting prompt, and the activation patches that apply to it (Section 2.1)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import torch

from analysis.countscope.numerals import Numerals
from pointing.errors import UserError
from pointing.example import Example

Positions = tuple[int, ...]
DepthRange = tuple[float, float]
"""An inclusive range of layers, as fractions of the depth: 0 is the embedding, and 1 is the last layer's output."""

ALL_LAYERS: DepthRange = (0, 1)


def check_depth_range(layers: DepthRange) -> None:
    if not 0 <= layers[0] <= layers[1] <= 1:
        raise UserError(f"layers must be two ascending fractions of the depth, from 0 to 1, not {layers}")


@dataclass(frozen=True, eq=False)
class Patch:
    """An activation patch, which overwrites or adds to the residual stream at some token positions.

    Use 0 as the values for zero patching, another context's states for interchange patching, and a mean over contexts
    for mean patching.

    Args:
        positions: The token positions to patch.
        values: A scalar, or a tensor of shape (layers + 1, positions, width). If the tensor has a different number of
            positions, the two are aligned at the end, and its first value is repeated for any that are missing.
        layers: The inclusive range of layers to patch, as fractions of the depth from 0 to 1.
        adds: Whether to add the values instead of overwriting the activations.

    Example:
        >>> patch = Patch(target.items[-1], scope.states(source, source.items[-1]))
        >>> scope.counts([target.patched(patch)])
    """

    positions: Sequence[int]
    values: torch.Tensor | float
    _: KW_ONLY
    layers: DepthRange = ALL_LAYERS
    adds: bool = False

    def __post_init__(self) -> None:
        check_depth_range(self.layers)

    def apply(self, states: torch.Tensor, layer: int, num_layers: int, start: int = 0) -> None:
        """Patch one example's input to `layer` in place. `states` is (tokens from position `start` on, width)."""
        if not round(self.layers[0] * num_layers) <= layer <= round(self.layers[1] * num_layers):
            return
        values, rows = self.values, [position - start for position in self.positions]
        if isinstance(values, torch.Tensor):
            offset = values.shape[1] - len(rows)
            values = values[layer, [max(0, offset + index) for index in range(len(rows))]].to(states)
        states[rows] = states[rows] + values if self.adds else values


@dataclass(frozen=True)
class Context:
    """A tokenized counting prompt that ends right before the model's answer. All positions are indices into `ids`.

    Create contexts with `scope.lists.context(...)` or `scope.images.context(...)`.

    Attributes:
        ids: The token ids of the prompt and of the start of the reply.
        numerals: The token sequences that spell each count.
        count: The correct answer.
        items: The token positions of each item, object or point, in reading order.
        separators: The token positions of each separator in a list.
        content: The token positions of the whole list or image.
        question: The token positions of the rest of the user's message.
        scene: The example that provides the image, if there is one.
        patches: The activation patches to apply.
        online: Whether the patches are applied online or offline. See `patched`.

    Example:
        >>> context = scope.lists.context([0, 0, 0])  # A list of three apples.
        >>> erased = context.patched(Patch(context.items[-1], 0.0), online=False)
    """

    ids: tuple[int, ...]
    numerals: Numerals
    count: int
    items: tuple[Positions, ...]
    separators: tuple[Positions, ...] = ()
    content: Positions = ()
    question: Positions = ()
    scene: Example | None = None
    patches: tuple[Patch, ...] = ()
    online: bool = True

    def patched(self, *patches: Patch, online: bool | None = None) -> "Context":
        """Return a copy of the context with additional patches.

        Args:
            *patches: The patches to add.
            online: With True, everything after a patch is recomputed. With False, the rest of the user's message keeps
                its unpatched activations, and only what follows the message is recomputed. None keeps the current
                setting, which is initially True.

        Returns:
            The patched context.
        """
        for patch in patches:
            for position in patch.positions:
                if not 0 <= position < len(self.ids):
                    raise UserError(f"there is no position {position} in a context of {len(self.ids)} tokens")
        return replace(self, patches=(*self.patches, *patches), online=self.online if online is None else online)

    @property
    def unpatched(self) -> "Context":
        return replace(self, patches=(), online=True)

    @property
    def message_end(self) -> int:
        """The first position after the user's message."""
        last_item = self.items[-1] if self.items else ()
        return 1 + max(*self.content, *self.question, *last_item, 0)

    def with_item_length(self, length: int) -> "Context":
        """Return a copy of a placeholder context whose single item is `length` tokens long."""
        [item] = self.items
        start, shift = item[0], length - len(item)
        ids = (*self.ids[:start], *[self.ids[item[-1]]] * length, *self.ids[item[-1] + 1 :])
        slot = tuple(range(start, start + length))
        question = tuple(position + shift if position > start else position for position in self.question)
        return replace(self, ids=ids, items=(slot,), content=slot, question=question)

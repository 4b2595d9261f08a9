"""The hooks. Queries that nobody asks about go through the model's usual kernels, untouched."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from analysis.taps.recording import Positions, Recording, Rows, Step
from pointing.errors import UserError, look_up
from pointing.inference.pointer import Pointer
from pointing.models.attention import block_attention
from pointing.models.private_api import attention_implementation, sdpa_mask

Site = Literal["attention", "heads", "residual"]
Edit = Callable[[torch.Tensor, Rows], torch.Tensor | None]

_TAPPED_ATTENTION = "pointing_tapped"
_open: dict[torch.nn.Module, tuple["Tap", int]] = {}
"""The tap and the layer of each attention module that is tapped now."""


@dataclass(frozen=True)
class _Hook:
    site: Site
    layers: set[int]
    positions: Positions
    function: Edit


class Tap:
    """Within its `with` block, records or edits every pass through a model's decoder, cached generation included.

    | site | a row is | layers |
    | `attention` | (heads, keys): probabilities, where key k is the example's token k | 0 to L - 1 |
    | `heads` | (heads, width): each head's output, before they are mixed | 0 to L - 1 |
    | `residual` | (width,): what enters a layer | 0 to L, where L is what leaves the last, before its norm |

    At one site, recordings and edits run in the order in which they were added.
    """

    def __init__(self, pointer: Pointer) -> None:
        self._network = pointer.network
        self._decoder = pointer.chat.family.decoder(self._network)
        self._use_attention = partial(pointer.chat.family.use_attention, self._network)
        self.layers: int = len(self._decoder.layers)
        self.heads: int = self._decoder.config.num_attention_heads
        self._hooks: list[_Hook] = []
        self._mask: torch.Tensor | None = None

    def record(
        self, site: Site, layers: Iterable[int] | None = None, positions: Positions = None, keep: Edit | None = None
    ) -> Recording:
        """Keep the rows asked for or, to save memory, only what `keep(values, rows)` makes of each."""
        recording = Recording()

        def add(values: torch.Tensor, rows: Rows) -> None:
            kept = keep(values, rows) if keep else None
            recording.add(values if kept is None else kept, rows)

        self.edit(site, add, layers, positions)
        return recording

    def edit(
        self, site: Site, function: Edit, layers: Iterable[int] | None = None, positions: Positions = None
    ) -> None:
        """Replace rows by `function(values, rows)`, unless that is None. It gets a copy, which it may change."""
        depth = look_up("site", site, {"attention": self.layers, "heads": self.layers, "residual": self.layers + 1})
        chosen = set(range(depth) if layers is None else layers)
        if outside := chosen - set(range(depth)):
            raise UserError(f"there is no layer {min(outside)}: {site} has layers 0 to {depth - 1}")
        self._hooks.append(_Hook(site, chosen, positions, function))

    def __enter__(self) -> Self:
        network, decoder = self._network, self._decoder
        if decoder.layers[0].self_attn in _open:
            raise RuntimeError("this model is already tapped; add to the open tap")
        with ExitStack() as stack:
            stack.callback(self._use_attention, attention_implementation(decoder.config))
            self._use_attention(_TAPPED_ATTENTION)
            for number, layer in enumerate(decoder.layers):
                _open[layer.self_attn] = self, number
                stack.callback(_open.pop, layer.self_attn)
            hooks: list[Any] = [(network.base_model, self._note_padding), (decoder, self._begin)]
            hooks += [(module, partial(self._enter, at)) for at, module in enumerate([*decoder.layers, decoder.norm])]
            for module, hook in hooks:
                stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _note_padding(self, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Some backbones hand their decoder a finished mask, in which padding is no longer plain to see."""
        mask = kwargs.get("attention_mask")
        self._mask = mask if isinstance(mask, torch.Tensor) and mask.ndim == 2 else None

    def _begin(self, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        tokens = next(value for name in ("inputs_embeds", "input_ids") if (value := kwargs.get(name)) is not None)
        self._step = Step.of(len(tokens), tokens.shape[1], kwargs.get("cache"), self._mask)
        self._chosen = [self._step.select(hook.positions) for hook in self._hooks]
        self._mask = None

    def _due(self, site: Site, layer: int, device: torch.device) -> Iterator[tuple[Edit, torch.Tensor, Rows]]:
        step = self._step
        for hook, chosen in zip(self._hooks, self._chosen, strict=True):
            if hook.site == site and layer in hook.layers and chosen.any():
                rows = Rows(layer, step.examples[chosen.nonzero()[:, 0]], step.positions[chosen])
                yield hook.function, chosen.to(device), rows

    def _apply(self, site: Site, layer: int, states: torch.Tensor) -> torch.Tensor:
        for function, chosen, rows in self._due(site, layer, states.device):
            if (values := function(states[chosen], rows)) is not None:
                states = states.index_put((chosen,), values.to(states))
        return states

    def _enter(self, layer: int, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        return (self._apply("residual", layer, args[0]), *args[1:]), kwargs

    def _attend(self, layer: int, output: torch.Tensor, *call: Any) -> torch.Tensor:
        query, key, value, mask, scale = call
        due = list(self._due("attention", layer, output.device))
        if due:
            wanted = torch.stack([chosen for _, chosen, _ in due]).any(0)
            queries = Queries(wanted, self._step.left_padding.to(output.device))
            before = after = queries.probabilities(query, key, mask, scale)
            for function, chosen, rows in due:
                if (values := function(after[chosen[wanted]], rows)) is not None:
                    after = after.index_put((chosen[wanted],), values.to(after))
            # Adding the change, in place of computing the output anew, keeps an edit that changes nothing exact.
            if after is not before:
                output[wanted] = (output[wanted] + queries.mix(after - before, value)).to(output.dtype)
        return self._apply("heads", layer, output)


def _tapped_attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **kwargs: Any) -> Any:
    output, _ = block_attention(module, query, key, value, attention_mask, **kwargs)
    tap, layer = _open[module]
    return tap._attend(layer, output, query, key, value, attention_mask, kwargs.get("scaling")), None


AttentionInterface.register(_TAPPED_ATTENTION, _tapped_attention)
# Without a mask function of the same name, transformers drops the causal and padding masks.
AttentionMaskInterface.register(_TAPPED_ATTENTION, sdpa_mask)


@dataclass(frozen=True)
class Queries:
    """The `chosen` (batch, queries) of one attention call. Nothing here grows with the queries that are not chosen.

    Probabilities are float32, (chosen, heads, keys). Column k is an example's own token k, after any left padding.
    """

    chosen: torch.Tensor
    left_padding: torch.Tensor

    def probabilities(
        self, query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor | None, scale: float | None
    ) -> torch.Tensor:
        """`query` is (batch, heads, queries, width), and `key` (batch, key heads, keys, width)."""
        index, valid = self._gathered()
        batch = torch.arange(len(index), device=index.device)[:, None]
        grouped = query[batch, :, index].float().unflatten(2, (key.shape[1], -1))
        scores = torch.einsum("bqgrd,bgkd->bqgrk", grouped, key.float()).flatten(2, 3)[valid]
        scores *= scale or query.shape[-1] ** -0.5
        rows, places = self.chosen.nonzero().T
        keys = torch.arange(key.shape[2], device=key.device)
        if mask is None:
            # As in transformers' SDPA: no mask means causal, unless there is just one query.
            visible = (keys <= places[:, None] if query.shape[2] > 1 else keys[None] >= 0)[:, None]
        else:
            visible = mask.expand(len(query), -1, query.shape[2], -1)[rows, :, places]
        scores = scores.masked_fill(~visible, -torch.inf) if visible.dtype == torch.bool else scores + visible
        return self._shifted(scores.softmax(-1), 1)

    def mix(self, weights: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """(chosen, heads, width): the values, summed with `weights`."""
        _, valid = self._gathered()
        spread = weights.new_zeros(*valid.shape, *weights.shape[1:])
        spread[valid] = self._shifted(weights, -1)
        grouped = spread.unflatten(2, (value.shape[1], -1))
        return torch.einsum("bqgrk,bgkd->bqgrd", grouped, value.float()).flatten(2, 3)[valid]

    def _gathered(self) -> tuple[torch.Tensor, torch.Tensor]:
        """(batch, most chosen in a row): the chosen queries' places, and which entries are not filler."""
        index = self.chosen.int().argsort(dim=1, descending=True, stable=True)[:, : int(self.chosen.sum(1).max())]
        return index, self.chosen.gather(1, index)

    def _shifted(self, weights: torch.Tensor, direction: int) -> torch.Tensor:
        if not self.left_padding.any():
            return weights
        shifts = direction * self.left_padding[self.chosen.nonzero()[:, 0]]
        columns = (torch.arange(weights.shape[-1], device=weights.device) + shifts[:, None]) % weights.shape[-1]
        return weights.gather(-1, columns[:, None].expand_as(weights))

"""What does the model point at next, after it was made to point out of turn? (3.2.2 and Figure 4.)"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt

from analysis.binding.points import Share, SpokenPoint, image_attention, spoken_points, traces_of, transplant
from analysis.taps import Rows, Tap
from analysis.transcripts import Transcript, answer, read
from pointing.console import progress
from pointing.example import Example
from pointing.inference.pointer import Pointer
from pointing.scoring.matching import RADIUS

INTERVENTIONS = ("later onto earlier", "earlier onto later", "swap")
AFTER_THE_DONOR = ("follows the donor", "returns", "skips", "stops", "goes elsewhere")
"""What can follow once the model has spoken the donor's point."""
OUTCOMES = (*AFTER_THE_DONOR, "misses the donor", "unchanged", "no trace")
PREDICTED = dict(zip(INTERVENTIONS, ("follows the donor", "returns", "returns"), strict=True))
"""What the paper saw Molmo do."""

_LEAST_POINTS = 4
_SCENES_AT_ONCE = 32


class _Source(NamedTuple):
    """Of the query that chose a token: its attention to the image, and the last state, which decided the token."""

    attention: torch.Tensor
    state: torch.Tensor


@dataclass(frozen=True)
class _Trial:
    """The point at `slot` of the trace `before` gets the attention that point `donor` had in the original trace."""

    original: list[SpokenPoint]
    sources: dict[int, _Source]
    """By coordinate token of the original trace."""
    before: Transcript
    patches: dict[int, _Source]
    """By query position: those of an earlier intervention, which led to `before`."""
    slot: int
    donor: int
    after: Transcript | None = None

    @property
    def all_patches(self) -> dict[int, _Source]:
        points, tokens = spoken_points(self.before), self.original[self.donor].coordinate_tokens
        if self.slot >= len(points):
            return self.patches
        # Up to the slot's first coordinate the text is as before. From there on, it should be the donor's.
        shift = points[self.slot].x_tokens[0] - 1 - tokens[0]
        return self.patches | {token + shift: self.sources[token] for token in tokens}

    def order(self, transcript: Transcript | None) -> list[int | None]:
        """Each spoken point as the index of the original point that it is at, if any."""
        assert transcript and transcript.reply
        places, reach = [(point.x, point.y) for point in self.original], RADIUS * max(transcript.example.size)
        distances = [[math.dist((point.x, point.y), place) for place in places] for point in transcript.reply.points]
        return [int(np.argmin(own)) if min(own) <= reach else None for own in distances]


def search_order(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    pairs: PositiveInt = 2,
    layers: tuple[NonNegativeInt, ...] | None = None,
    image_share: Share = "donor",
    force: bool = False,
    seed: NonNegativeInt = 0,
) -> dict[str, Any]:
    """Counts of each `outcome` over `pairs` of points a trace. `layers` are patched; by default, all.

    Where attention alone does not bring a model to the donor's point, `force` makes it speak that point all the same.
    """
    # Refuses a layer that the model lacks, before the long work.
    Tap(pointer).edit("attention", lambda *_: None, layers)
    traces, rng = traces_of(pointer, examples, least=_LEAST_POINTS), np.random.default_rng(seed)
    run = partial(_run, layers=layers, share=image_share, force=force)
    records: dict[str, list[dict[str, Any]]] = {name: [] for name in INTERVENTIONS}
    for start in progress(range(0, len(traces), _SCENES_AT_ONCE), "patch attention", unit="batches"):
        forward, backward = [], []
        for transcript, points in traces[start : start + _SCENES_AT_ONCE]:
            sources = _sources(transcript, sorted({at for point in points for at in point.coordinate_tokens}))
            # With a point between the two and one after them, no two outcomes look alike.
            choices = [(a, b) for a, b in itertools.combinations(range(len(points) - 1), 2) if b > a + 1]
            for a, b in (choices[at] for at in rng.permutation(len(choices))[:pairs]):
                forward.append(_Trial(points, sources, transcript, {}, slot=a, donor=b))
                backward.append(_Trial(points, sources, transcript, {}, slot=b, donor=a))
        forward = run(forward)
        # A swap is the first intervention and then, in the trace that it gives, the second.
        swaps = [
            _Trial(trial.original, trial.sources, trial.after, trial.all_patches, trial.donor, trial.slot)
            for trial in forward
            if trial.after and trial.order(trial.after)[trial.slot :][:1] == [trial.donor]
            if len(trial.order(trial.after)) > trial.donor
        ]
        for name, trials in zip(INTERVENTIONS, (forward, run(backward), run(swaps)), strict=True):
            records[name] += map(_record, trials)
    summaries = [_summary(name, own) for name, own in records.items()]
    return {"traces": len(traces), "patched_layers": layers, "interventions": summaries}


def outcome(order: Sequence[int | None], slot: int, donor: int, displaced: int | None) -> str:
    """What follows the patched `slot`. `displaced` is the point that would have been spoken there."""
    if not order:
        return "no trace"
    if slot >= len(order) or order[slot] != donor:
        return "unchanged" if list(order[slot : slot + 1]) == [displaced] else "misses the donor"
    if slot + 1 == len(order):
        return "stops"
    known = {} if displaced is None else {displaced + 1: "skips", displaced: "returns"}
    following = order[slot + 1]
    return (known | {donor + 1: "follows the donor"}).get(-1 if following is None else following, "goes elsewhere")


def _sources(transcript: Transcript, tokens: list[int]) -> dict[int, _Source]:
    attention = image_attention(transcript, tokens)
    with Tap(transcript.pointer) as tap:
        states = tap.record("residual", [tap.layers], [[token - 1 for token in tokens]])
        read([transcript])
    return {token: _Source(attention[token], state) for token, state in zip(tokens, states[0][0], strict=True)}


def _run(trials: list[_Trial], layers: tuple[int, ...] | None, share: Share, force: bool) -> list[_Trial]:
    if not trials:
        return []
    before, patches = [trial.before for trial in trials], [trial.all_patches for trial in trials]

    def look_as_the_donor(weights: torch.Tensor, rows: Rows) -> torch.Tensor:
        for row, (example, position) in enumerate(rows.places()):
            donor = patches[example][position].attention[rows.layer]
            weights[row] = transplant(weights[row], donor, before[example].image_tokens, share)
        return weights

    def speak_as_the_donor(_: torch.Tensor, rows: Rows) -> torch.Tensor:
        return torch.stack([patches[example][position].state for example, position in rows.places()])

    with Tap(before[0].pointer) as tap:
        positions = [list(own) for own in patches]
        tap.edit("attention", look_as_the_donor, layers, positions)
        tap.edit("residual", speak_as_the_donor, [tap.layers] if force else [], positions)
        after = answer(before[0].pointer, [row.example for row in before], None)
    return [replace(trial, after=row) for trial, row in zip(trials, after, strict=True)]


def _record(trial: _Trial) -> dict[str, Any]:
    order = trial.order(trial.after)
    return {
        "id": trial.before.example.id,
        "slot": trial.slot,
        "donor": trial.donor,
        "outcome": outcome(order, trial.slot, trial.donor, trial.order(trial.before)[trial.slot]),
        "points": [[point.x, point.y] for point in trial.original],
        "order": order,
    }


def _summary(name: str, records: list[dict[str, Any]]) -> dict[str, Any]:
    counts = Counter(record["outcome"] for record in records)
    usual = max(AFTER_THE_DONOR if counts.keys() & AFTER_THE_DONOR else OUTCOMES, key=counts.__getitem__)
    return {
        "intervention": name,
        "n": len(records),
        "predicted": PREDICTED[name],
        "outcomes": {kind: counts[kind] for kind in OUTCOMES},
        "shown": next((record for record in records if record["outcome"] == usual), None),
    }

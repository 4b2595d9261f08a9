"""Does a question draw attention to distractors that share a feature with its target? (Figure 2d.)"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from analysis.binding.scenes import described_scenes
from analysis.binding.search_heads import above_zero
from analysis.taps import Rows, Tap
from analysis.transcripts import Transcript, batches, read, token_shares
from data_gen.tasks.search import DIRECT_PROMPT
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer
from pointing.prompts import fill_prompt

GROUPS = ("target", "same color", "same shape", "unrelated")
NEUTRAL_LABEL = "thing"

_MOST_AT_ONCE = 16


def interference(pointer: Pointer, examples: Sequence[Example]) -> dict[str, Any]:
    """Attention per object, from the tokens of the question after it starts to name the target.

    Heads are averaged, and 1 is a scene's average object. `neutral` is the same image with a question that names no
    target: what stands out there is salience, and not interference. `excess` is the attention to a distractor that
    shares a feature, less that to an unrelated one, less the same difference under the neutral question.
    """
    scenes = [row for row in described_scenes(examples) if row.is_search and _has_both_distractors(row)]
    if len(scenes) < 2:
        raise UserError(
            "interference needs searches in which some distractors share a feature with the target and some share "
            "none: generate them with `unrelated: 0.33`, or leave out --dataset"
        )
    trained = bool(pointer.info and pointer.info.training_data.source.get("task") == "search")
    prompt = pointer.prompt if (trained or pointer.prompt_given) and "{label}" in pointer.prompt else DIRECT_PROMPT
    asked = [Transcript(pointer, row, fill_prompt(prompt, row.query)) for row in scenes]
    means = []
    for batch in batches(asked, "read attention", _MOST_AT_ONCE):
        neutral = [Transcript(pointer, row.example, fill_prompt(prompt, NEUTRAL_LABEL)) for row in batch]
        attention = _object_attention([*batch, *neutral], [*map(_divergence, batch, neutral)] * 2)
        for index, row in enumerate(batch):
            means.append([_by_group(row.example, attention[at]) for at in (index, len(batch) + index)])
    table = np.array(means)
    layers = [{"layer": layer} | summarise(table[:, :, layer]) for layer in range(table.shape[2])]
    return {"scenes": len(scenes), "prompt": prompt, "overall": summarise(table.mean(2)), "layers": layers}


def summarise(table: np.ndarray) -> dict[str, Any]:
    """`table` is (scenes, question and neutral, groups), and NaN for a group that a scene lacks."""
    gaps = np.nanmean(table[..., 1:3], axis=-1) - table[..., 3]
    excess = gaps[:, 0] - gaps[:, 1]
    means = np.ma.masked_invalid(table).mean(0).tolist()
    return {
        "attention": dict(zip(GROUPS, means[0], strict=True)),
        "neutral": dict(zip(GROUPS, means[1], strict=True)),
        "excess": float(excess.mean()),
        **above_zero(excess),
    }


def _groups(example: Example) -> np.ndarray:
    color, _, shape = example.query.partition(" ")
    return np.array([(item.shape != shape) + 2 * (item.color != color) for item in example.objects or ()])


def _has_both_distractors(example: Example) -> bool:
    groups = set(_groups(example).tolist())
    return 3 in groups and bool(groups & {1, 2})


def _by_group(example: Example, attention: np.ndarray) -> np.ndarray:
    """(layers, objects) to (layers, groups)."""
    groups, absent = _groups(example), np.full(len(attention), np.nan)
    return np.stack([attention[:, groups == at].mean(1) if at in groups else absent for at in range(len(GROUPS))], 1)


def _divergence(first: Transcript, second: Transcript) -> int:
    shared = min(len(first.ids), len(second.ids))
    return int(np.argmax(first.ids[:shared] != second.ids[:shared]))


def _object_attention(batch: list[Transcript], starts: list[int]) -> list[np.ndarray]:
    """For each transcript, (layers, objects), with a mean of 1 in each layer."""

    def over_heads(weights: torch.Tensor, _: Rows) -> torch.Tensor:
        return weights.mean(1)

    with Tap(batch[0].pointer) as tap:
        positions = [range(start, len(row.ids)) for start, row in zip(starts, batch, strict=True)]
        maps = tap.record("attention", positions=positions, keep=over_heads)
        read(batch)
    objects = [maps[at].mean(1)[:, row.image_tokens] @ token_shares(row).T for at, row in enumerate(batch)]
    return [(own / own.mean(1, keepdim=True).clamp(min=1e-30)).numpy() for own in objects]

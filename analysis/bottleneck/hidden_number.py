"""The count that probes read from image tokens, beside the true one and the spoken one (Figures 3, 8, 9 and 12)."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from transformers import AutoModelForImageTextToText

from analysis.bottleneck import probes
from analysis.bottleneck.probes import TOWER, Features
from analysis.bottleneck.scenes import REGIMES, limits, regime
from analysis.transcripts import Transcript, answer
from pointing.console import progress
from pointing.example import Example
from pointing.inference.pointer import Pointer

CONTROLS = SHUFFLED, PIXELS, UNTRAINED = "shuffled labels", "raw pixels", "untrained encoder"


def hidden_number(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    pca: PositiveInt | None = None,
    id_up_to: NonNegativeInt | None = None,
    seed: NonNegativeInt = 0,
) -> dict[str, Any]:
    """The hidden number is how many tokens a probe takes for stones (Equation 1).

    The vision gap is its distance from the true count, and the language gap its distance from the model's answer.
    Probes are fitted on boards of at most `id_up_to` stones, by default the training limit, and tested on others.
    """
    bounds, rng = limits(pointer, examples, id_up_to), np.random.default_rng(seed)
    fit, test = probes.split_boards(examples, bounds[0])
    untrained = _untrained(pointer, seed)

    def reader(boards: Sequence[Example]) -> Iterator[tuple[Transcript, Features]]:
        # Batches of the two models must not interleave their progress, and only one site of the second is kept.
        control = [features[TOWER] for _, features in probes.token_features(untrained, boards)]
        for (row, features), other in zip(probes.token_features(pointer, boards), control, strict=True):
            yield row, features | {SHUFFLED: features[TOWER], PIXELS: probes.pixel_features(row), UNTRAINED: other}

    patches, labels = probes.sample_patches(reader, fit, rng)
    fitted = {
        site: probes.fit_probe(patches.pop(site), rng.permutation(labels) if site == SHUFFLED else labels, pca)
        for site in progress(list(patches), "fit probes", unit="probes")
    }
    numbers = np.array([[probe.predict(own[site]).sum() for site, probe in fitted.items()] for _, own in reader(test)])
    hidden, true = dict(zip(fitted, numbers.T, strict=True)), np.array([row.count for row in test])
    said = np.array([_number(row) for row in answer(pointer, test)])
    regimes = np.array([regime(count, bounds) for count in true])
    groups = {name: regimes == name for name in REGIMES if name in regimes}

    def by_regime(site: str) -> dict[str, Any]:
        misses = np.abs(hidden[site] - true)
        scores = {
            name: {"vision_gap": misses[own].mean(), "exact": (misses[own] == 0).mean()} for name, own in groups.items()
        }
        return {"site": site} | scores

    return {
        "limits": bounds,
        "fitted_boards": len(fit),
        "regimes": [{"regime": name} | gaps(hidden[TOWER][own], true[own], said[own]) for name, own in groups.items()],
        "by_count": [
            {"count": count} | gaps(*(values[true == count] for values in (hidden[TOWER], true, said)))
            for count in sorted(set(true.tolist()))
        ],
        "layers": [by_regime(site) for site in hidden if site not in CONTROLS],
        "controls": [by_regime(site) for site in CONTROLS],
    }


def gaps(hidden: np.ndarray, true: np.ndarray, said: np.ndarray) -> dict[str, Any]:
    """`said` is NaN where the model gave no number. Such a board is wrong, and has no language gap."""
    answered = ~np.isnan(said)
    return {
        "n": len(true),
        "vision_gap": float(np.abs(hidden - true).mean()),
        "language_gap": float(np.abs(hidden - said)[answered].mean()) if answered.any() else None,
        "accuracy": float((said == true).mean()),
        "unanswered": int((~answered).sum()),
    }


def _number(transcript: Transcript) -> float:
    return np.nan if transcript.number is None else transcript.number


def _untrained(pointer: Pointer, seed: int) -> Pointer:
    """The same tower with new random weights, before a single decoder layer."""
    config, twin = copy.deepcopy(pointer.chat.family.config), copy.copy(pointer)
    text = config.get_text_config()
    text.num_hidden_layers = 1
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[:1]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = AutoModelForImageTextToText.from_config(config, dtype=pointer.network.dtype)
    twin.backend = copy.copy(pointer.backend)
    twin.backend.network = network.to(pointer.backend.device).eval()
    pointer.chat.family.speed_up(twin.network)
    return twin

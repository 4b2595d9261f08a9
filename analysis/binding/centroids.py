"""Does attention go where the model says that it points? (Equations 1-5, Figures 1 and 3a.)"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from analysis.binding.points import SpokenPoint, image_attention, traces_of
from analysis.transcripts import Transcript
from pointing.console import progress
from pointing.example import Example
from pointing.inference.pointer import Pointer

SHOWN_SCENES = 3

Tokens = Literal["coordinates", "all"]


def centroids(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.9,
    tokens: Tokens = "coordinates",
) -> dict[str, Any]:
    """The distance from attention centroids to spoken points, as an RMSE in percent of the image, by layer and head.

    `shuffled_rmse` pairs each centroid with the other points of its trace. `tokens` are those of a point that count.
    """
    traces = traces_of(pointer, examples, least=2)
    errors = CentroidErrors(threshold, tokens)
    for transcript, points in progress(traces, "read attention", unit="scenes"):
        errors.add(transcript, points, image_attention(transcript, [at for point in points for at in point.tokens]))
    results = errors.summary()
    shown = [_show(transcript, points, results["best_layer"], errors) for transcript, points in traces[:SHOWN_SCENES]]
    return {"traces": len(traces)} | results | {"shown": shown}


def attention_centroid(maps: np.ndarray, boxes: np.ndarray, threshold: float = 0.9) -> np.ndarray:
    """(..., image tokens) to (..., 2): the mean place of tokens above `threshold` times the peak (Equations 1-3)."""
    peak = maps.max(-1, keepdims=True)
    # A head that ignores the image altogether is taken to look at all of it.
    kept = np.where(peak > 0, maps * (maps > threshold * peak), 1).astype(float)
    return kept @ ((boxes[:, :2] + boxes[:, 2:]) / 2) / kept.sum(-1, keepdims=True)


class CentroidErrors:
    """Sums of squared errors over traces. A layer's map is the mean of its heads' maps."""

    def __init__(self, threshold: float = 0.9, tokens: Tokens = "coordinates") -> None:
        self.threshold, self._tokens = threshold, tokens
        self._points = 0
        self._own = self._shuffled = self._centre = np.zeros(())

    def maps_of(self, point: SpokenPoint, attention: dict[int, Any]) -> np.ndarray:
        """(tokens, layers, heads + 1, image tokens), with the layer's own map last."""
        tokens = point.tokens if self._tokens == "all" else point.coordinate_tokens
        maps = np.stack([attention[token].numpy() for token in tokens])
        return np.concatenate([maps, maps.mean(2, keepdims=True)], axis=2)

    def add(self, transcript: Transcript, points: list[SpokenPoint], attention: dict[int, Any]) -> None:
        percent = 100 / np.array(transcript.example.size)
        spoken = np.array([(point.x, point.y) for point in points]) * percent
        for index, point in enumerate(points):
            # Equations 4 and 5: the mean over the point's tokens.
            centroid = attention_centroid(self.maps_of(point, attention), transcript.boxes, self.threshold).mean(0)
            squares = ((centroid * percent - spoken[:, None, None]) ** 2).sum(-1)
            self._own = self._own + squares[index]
            self._shuffled = self._shuffled + np.delete(squares, index, axis=0).mean(0)
        self._centre = self._centre + ((spoken - 50) ** 2).sum()
        self._points += len(points)

    def summary(self) -> dict[str, Any]:
        own, shuffled = np.sqrt(self._own / self._points), np.sqrt(self._shuffled / self._points)

        def errors(layer: int, head: int) -> dict[str, float]:
            return {"rmse": float(own[layer, head]), "shuffled_rmse": float(shuffled[layer, head])}

        return {
            "points": self._points,
            "best_layer": int(own[:, -1].argmin()),
            "centre_rmse": float(np.sqrt(self._centre / self._points)),
            "layers": [{"layer": layer} | errors(layer, -1) for layer in range(len(own))],
            "heads": [{"layer": at[0], "head": at[1]} | errors(*at) for at in np.ndindex(own[:, :-1].shape)],
        }


def _show(transcript: Transcript, points: list[SpokenPoint], layer: int, errors: CentroidErrors) -> dict[str, Any]:
    attention = image_attention(transcript, [at for point in points for at in point.tokens])
    frames = []
    for point in points:
        maps = errors.maps_of(point, attention)[:, layer, -1]
        centroid = attention_centroid(maps, transcript.boxes, errors.threshold).mean(0)
        mean = (maps / maps.sum(-1, keepdims=True).clip(min=1e-30)).mean(0).astype(float).round(4)
        frames.append({"point": [point.x, point.y], "centroid": centroid.tolist(), "attention": mean.tolist()})
    return {"id": transcript.example.id, "boxes": transcript.boxes.round(2).tolist(), "frames": frames}

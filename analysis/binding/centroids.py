"""Attention centroids: does the model attend to the locations that it points at? (Equations 1-5, Figures 1 and 3a.)"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from analysis.binding.points import PredictedPoint, generate_traces, image_attention
from analysis.transcripts import Transcript
from pointing.console import progress
from pointing.example import Example
from pointing.inference.pointer import Pointer

_NUM_SHOWN_SCENES = 3

TokenChoice = Literal["coordinates", "all"]


def centroids(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.9,
    tokens: TokenChoice = "coordinates",
) -> dict[str, Any]:
    """Measure the distance between attention centroids and predicted points, for each layer and head.

    Args:
        pointer: A model that points.
        examples: The scenes to generate traces for. Traces with fewer than two distinct points are skipped.
        threshold: A centroid only uses image tokens whose attention exceeds this fraction of the peak.
        tokens: Whether to average over the tokens of a point's `"coordinates"`, or over `"all"` of its tokens.

    Returns:
        A dict whose `layers` and `heads` list the `rmse`, in percent of the image size, and the `shuffled_rmse`, a
        baseline that pairs each centroid with the other points of its trace. `best_layer` has the lowest RMSE.

    Example:
        >>> results = analysis.centroids(pointer, analysis.scenes_for("centroids", pointer))
        >>> results["layers"][results["best_layer"]]["rmse"]
    """
    traces = generate_traces(pointer, examples, min_points=2)
    errors = CentroidErrors(threshold, tokens)
    for transcript, points in progress(traces, "read attention", unit="scenes"):
        attention = image_attention(transcript, [token for point in points for token in point.tokens])
        errors.add(transcript, points, attention)
    results = errors.summary()
    shown = [
        _scene_frames(transcript, points, results["best_layer"], errors)
        for transcript, points in traces[:_NUM_SHOWN_SCENES]
    ]
    return {"traces": len(traces)} | results | {"shown": shown}


def attention_centroid(maps: np.ndarray, boxes: np.ndarray, threshold: float = 0.9) -> np.ndarray:
    """Return the weighted mean location of the image tokens above `threshold` times the peak (Equations 1-3).

    `maps` has shape (..., image tokens), and the result has shape (..., 2), in pixels.
    """
    peak = maps.max(-1, keepdims=True)
    # A head that gives the image no attention is treated as attending to it uniformly.
    weights = np.where(peak > 0, maps * (maps > threshold * peak), 1).astype(float)
    return weights @ ((boxes[:, :2] + boxes[:, 2:]) / 2) / weights.sum(-1, keepdims=True)


class CentroidErrors:
    """Accumulates squared centroid errors over traces. A layer's attention map is the mean of its heads' maps."""

    def __init__(self, threshold: float = 0.9, tokens: TokenChoice = "coordinates") -> None:
        self.threshold, self._tokens = threshold, tokens
        self._num_points = 0
        self._squared_error = self._shuffled_squared_error = self._centre_squared_error = np.zeros(())

    def point_maps(self, point: PredictedPoint, attention: dict[int, Any]) -> np.ndarray:
        """Return attention maps of shape (tokens, layers, heads + 1, image tokens). The last head is the layer mean."""
        tokens = point.tokens if self._tokens == "all" else point.coordinate_tokens
        maps = np.stack([attention[token].numpy() for token in tokens])
        return np.concatenate([maps, maps.mean(2, keepdims=True)], axis=2)

    def add(self, transcript: Transcript, points: list[PredictedPoint], attention: dict[int, Any]) -> None:
        to_percent = 100 / np.array(transcript.example.size)
        predicted = np.array([(point.x, point.y) for point in points]) * to_percent
        for index, point in enumerate(points):
            # Equations 4 and 5: the mean over the point's tokens.
            centroid = attention_centroid(self.point_maps(point, attention), transcript.boxes, self.threshold).mean(0)
            squared_distances = ((centroid * to_percent - predicted[:, None, None]) ** 2).sum(-1)
            self._squared_error = self._squared_error + squared_distances[index]
            self._shuffled_squared_error = self._shuffled_squared_error + np.delete(
                squared_distances, index, axis=0
            ).mean(0)
        self._centre_squared_error = self._centre_squared_error + ((predicted - 50) ** 2).sum()
        self._num_points += len(points)

    def summary(self) -> dict[str, Any]:
        rmse = np.sqrt(self._squared_error / self._num_points)
        shuffled_rmse = np.sqrt(self._shuffled_squared_error / self._num_points)

        def errors(layer: int, head: int) -> dict[str, float]:
            return {"rmse": float(rmse[layer, head]), "shuffled_rmse": float(shuffled_rmse[layer, head])}

        heads = np.ndindex(rmse[:, :-1].shape)
        return {
            "points": self._num_points,
            "best_layer": int(rmse[:, -1].argmin()),
            "centre_rmse": float(np.sqrt(self._centre_squared_error / self._num_points)),
            "layers": [{"layer": layer} | errors(layer, -1) for layer in range(len(rmse))],
            "heads": [{"layer": layer, "head": head} | errors(layer, head) for layer, head in heads],
        }


def _scene_frames(
    transcript: Transcript, points: list[PredictedPoint], layer: int, errors: CentroidErrors
) -> dict[str, Any]:
    """Collect the attention map and centroid of each point in one layer, for the figures."""
    attention = image_attention(transcript, [token for point in points for token in point.tokens])
    frames = []
    for point in points:
        maps = errors.point_maps(point, attention)[:, layer, -1]
        centroid = attention_centroid(maps, transcript.boxes, errors.threshold).mean(0)
        mean = (maps / maps.sum(-1, keepdims=True).clip(min=1e-30)).mean(0).astype(float).round(4)
        frames.append({"point": [point.x, point.y], "centroid": centroid.tolist(), "attention": mean.tolist()})
    return {"id": transcript.example.id, "boxes": transcript.boxes.round(2).tolist(), "frames": frames}

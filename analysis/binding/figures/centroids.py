"""Figure 1, as a strip and as an animation, and the error of the centroids by layer and head."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from analysis.findings import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Findings,
    Picture,
    Table,
    column,
    example_image,
    head_map,
    panels,
    whole_ticks,
)
from pointing.example import Example
from pointing.fonts import dejavu_sans
from pointing.images import encode_png
from pointing.reports.overlay import contact_sheet, resize_longer_side

_STRIP_POINTS, _STRIP_SIDE = 6, 168
_MOST_FRAMES, _FRAME_SIDE, _FRAME_MILLISECONDS = 20, 336, 700
_DIMMEST = 0.35


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    best, head = results["layers"][results["best_layer"]], min(results["heads"], key=lambda head: head["rmse"])
    shown = [(example_image(examples, scene["id"]), scene) for scene in results["shown"]]
    legend = f"Attention in layer {best['layer']} is bright, its centroid orange and the spoken point a green ring."
    rows = [
        [str(entry["layer"]), f"{entry['rmse']:.1f}", f"{entry['shuffled_rmse']:.1f}"] for entry in results["layers"]
    ]
    return Findings(
        "Attention centroids",
        [
            f"Over {results['points']} points in {results['traces']} traces, attention is nearest to the spoken point "
            f"in layer {best['layer']}: an RMSE of {best['rmse']:.1f}% of the image, against "
            f"{best['shuffled_rmse']:.1f}% for shuffled points and "
            f"{results['centre_rmse']:.1f}% for guessing the centre.",
            f"The nearest single head is head {head['head']} of layer {head['layer']}, at {head['rmse']:.1f}%.",
        ],
        [
            Picture("strip.png", _strip(shown), f"Figure 1, on the first scenes. {legend}"),
            Picture("attention.gif", _animation(shown), "The same scenes, a point at a time."),
            Picture("rmse.png", _errors(results), "The distance from attention centroids to spoken points."),
        ],
        [Table("By layer", [["layer", "RMSE", "shuffled"], *rows])],
    )


def _errors(results: dict[str, Any]) -> Figure:
    figure, (left, right) = panels(2)
    left.plot(column(results["layers"], "rmse"), "o-", color=BLUE, label="spoken point")
    left.plot(column(results["layers"], "shuffled_rmse"), "s--", color=GREY, label="shuffled points")
    left.axhline(results["centre_rmse"], color=GREY, linestyle=":", label="guessing the centre")
    left.set(xlabel="layer", ylabel="RMSE (% of the image)", ylim=(0, None))
    left.legend(frameon=False)
    whole_ticks(left.xaxis)
    head_map(right, results["heads"], "rmse", "RMSE (% of the image)", cmap="viridis_r", vmin=0)
    return figure


def _strip(shown: list[tuple[Image.Image, dict[str, Any]]]) -> bytes:
    points = min(_STRIP_POINTS, *(len(scene["frames"]) for _, scene in shown))
    tiles = []
    for image, scene in shown:
        tiles.append((resize_longer_side(image, _STRIP_SIDE), "scene"))
        tiles += [(_frame(image, scene, at, _STRIP_SIDE), f"point {at + 1}") for at in range(points)]
    return encode_png(contact_sheet(tiles, columns=points + 1))


def _animation(shown: list[tuple[Image.Image, dict[str, Any]]]) -> bytes:
    frames = []
    for image, scene in shown:
        for index, frame in enumerate(scene["frames"][:_MOST_FRAMES]):
            sheet = Image.new("RGB", (_FRAME_SIDE, _FRAME_SIDE + 28), "white")
            sheet.paste(_frame(image, scene, index, _FRAME_SIDE))
            x, y = (100 * value / side for value, side in zip(frame["point"], image.size, strict=True))
            caption = f"point {index + 1}: ({x:.1f}, {y:.1f})"
            ImageDraw.Draw(sheet).text((6, _FRAME_SIDE + 4), caption, "black", dejavu_sans(16))
            frames.append(sheet.quantize(method=Image.Quantize.MAXCOVERAGE))
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=_FRAME_MILLISECONDS, loop=0)
    return file.getvalue()


def _frame(image: Image.Image, scene: dict[str, Any], index: int, side: int) -> Image.Image:
    picture, frame = resize_longer_side(image, side), scene["frames"][index]
    scale = picture.width / image.width
    light = np.zeros((picture.height, picture.width, 1))
    for box, weight in zip(scene["boxes"], frame["attention"], strict=True):
        left, top, right, bottom = (round(edge * scale) for edge in box)
        light[top:bottom, left:right] += weight
    light = _DIMMEST + (1 - _DIMMEST) * light / (light.max() or 1)
    picture = Image.fromarray((np.asarray(picture) * light).astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    draw.circle([value * scale for value in frame["point"]], side / 22, outline=GREEN, width=round(side / 70))
    draw.circle([value * scale for value in frame["centroid"]], side / 50, fill=ORANGE, outline="white")
    return picture

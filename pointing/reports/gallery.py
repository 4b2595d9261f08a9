"""Replies with their points drawn on: a few right and wrong ones of generated scenes, or the worst of photos."""

import heapq
import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pointing.console import warn
from pointing.dataset import Dataset
from pointing.example import Example, SceneObject
from pointing.images import decode_image
from pointing.reports.overlay import draw_points
from pointing.runs.results import PREDICTIONS_NAME, Results, read_predictions
from pointing.scoring.matching import match_points
from pointing.traces.reply import Reply

PER_KIND = 2
WORST_PHOTOS = 6

_PHOTO_SIDE, _SCENE_SIDE = 640, 336


@dataclass(frozen=True)
class ScoredReply:
    """A reply beside the truth. `strays` indexes the points that hit nothing."""

    example: Example
    reply: Reply
    strays: set[int]
    missed: list[SceneObject]

    @classmethod
    def of(cls, run: Results, mode: str, example: Example, reply: Reply) -> "ScoredReply":
        if mode != "point" or example.objects is None or reply.status != "ok":
            return cls(example, reply, set(), [])
        route = example.route
        pairs = dict(match_points(reply.points, route, example.size, run.hit_rule))
        found = set(pairs.values())
        missed = [item for index, item in enumerate(route) if index not in found]
        return cls(example, reply, set(range(len(reply.points))) - set(pairs), missed)

    @property
    def verdict(self) -> str:
        if not self.reply.is_correct(self.example.answer):
            return "Wrong"
        return "Right answer, wrong points" if self.strays or self.missed else "Right"

    @property
    def mistakes(self) -> tuple[int, int]:
        """The count error, and then the points that are wrong or missing."""
        return abs((self.reply.answer or 0) - self.example.answer), len(self.strays) + len(self.missed)


@dataclass(frozen=True)
class GalleryItem:
    judged: ScoredReply
    jpeg: bytes


def gallery(run: Results) -> dict[tuple[str, str], list[GalleryItem]]:
    """The examples to show, by (mode, split). Empty if the images are gone."""
    if (dataset := run.open_dataset()) is None:
        warn(f"the report has no examples of {run.folder}: its dataset is no longer at {run.dataset}")
        return {}
    replies: defaultdict[tuple[str, str], dict[str, Reply]] = defaultdict(dict)
    for line in read_predictions(run.folder / PREDICTIONS_NAME):
        replies[line["mode"], line["split"]][line["id"]] = Reply.from_json(line)
    chosen = {(mode, split): _choose(run, dataset, mode, split, own) for (mode, split), own in replies.items()}
    wanted = {judged.example.id for group in chosen.values() for judged in group}
    images = {
        example.id: example.image
        for split, rows in run.evaluation["rows"].items()
        for example in dataset.examples(split, rows)
        if example.id in wanted
    }
    return {
        (mode, split): [_draw(run, mode, judged, image) for judged in group if (image := images[judged.example.id])]
        for (mode, split), group in chosen.items()
    }


def _choose(run: Results, dataset: Dataset, mode: str, split: str, replies: dict[str, Reply]) -> list[ScoredReply]:
    """Of photos, the worst. Of generated scenes, the first right answers and then the first wrong ones."""
    rows = list(dataset.examples(split, run.evaluation["rows"][split], images=False))

    def judged(examples: list[Example]) -> Iterator[ScoredReply]:
        return (ScoredReply.of(run, mode, example, replies[example.id]) for example in examples)

    if run.photos:
        return heapq.nlargest(WORST_PHOTOS, judged(rows), key=lambda it: it.mistakes)
    kinds = ([row for row in rows if replies[row.id].is_correct(row.answer) == right] for right in (True, False))
    return list(judged([row for kind in kinds for row in kind[:PER_KIND]]))


def _draw(run: Results, mode: str, judged: ScoredReply, image: bytes) -> GalleryItem:
    # Merged points are in no order that the model chose.
    numbered = run.models[mode].get("counted_by") != "points"
    picture = draw_points(
        decode_image(image, judged.example.id),
        judged.reply.points,
        strays=judged.strays,
        missed=judged.missed,
        numbered=numbered,
        side=_PHOTO_SIDE if run.photos else _SCENE_SIDE,
    )
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=88, subsampling=0)
    return GalleryItem(judged, file.getvalue())

"""A few right and wrong replies of each mode and split, with their points drawn on."""

import io
from collections import defaultdict
from dataclasses import dataclass

from pointing.console import warn
from pointing.example import Example
from pointing.images import decode_image
from pointing.replies import Reply
from pointing.reports.overlay import draw_points
from pointing.results import PREDICTIONS_NAME, Results, read_predictions
from pointing.scoring.matching import match_points

PER_KIND = 2


@dataclass(frozen=True)
class Shown:
    example: Example
    reply: Reply
    jpeg: bytes

    @property
    def correct(self) -> bool:
        return self.reply.is_correct(self.example.answer)


def gallery(run: Results) -> dict[tuple[str, str], list[Shown]]:
    """By (mode, split): the first right replies, then the first wrong ones. Empty if the images are gone."""
    if (dataset := run.open_dataset()) is None:
        warn(f"the report has no examples of {run.folder}: its dataset is no longer at {run.dataset}")
        return {}
    chosen: defaultdict[tuple[str, str, bool], dict[str, Reply]] = defaultdict(dict)
    for line in read_predictions(run.folder / PREDICTIONS_NAME):
        if len(kind := chosen[line["mode"], line["split"], line["correct"]]) < PER_KIND:
            kind[line["id"]] = Reply.from_json(line)
    wanted = {name for replies in chosen.values() for name in replies}
    examples = {
        example.id: example
        for split, rows in run.evaluation["rows"].items()
        for example in dataset.examples(split, rows)
        if example.id in wanted and example.image is not None
    }
    return {
        (entry["mode"], entry["split"]): [
            _show(examples[name], reply, entry["mode"] == "point")
            for correct in (True, False)
            for name, reply in chosen[entry["mode"], entry["split"], correct].items()
            if name in examples
        ]
        for entry in run.results
    }


def _show(example: Example, reply: Reply, pointing: bool) -> Shown:
    assert example.image is not None
    strays, missed = set(), []
    if pointing and example.objects is not None and reply.status == "ok":
        pairs = dict(match_points(reply.points, example.route, example.size))
        strays = set(range(len(reply.points))) - set(pairs)
        missed = [item for index, item in enumerate(example.route) if index not in pairs.values()]
    file = io.BytesIO()
    picture = draw_points(decode_image(example.image, example.id), reply.points, strays=strays, missed=missed)
    picture.save(file, "JPEG", quality=90, subsampling=0)
    return Shown(example, reply, file.getvalue())

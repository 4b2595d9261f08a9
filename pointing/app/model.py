"""A model's replies about the photos, with every point that a lower confidence threshold could bring back."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pointing.app.labels import file_stamp
from pointing.errors import UserError
from pointing.example import Answer
from pointing.inference.prediction_tables import Columns
from pointing.traces.reply import Reply

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer


@dataclass(frozen=True)
class Prediction:
    status: str
    notes: Sequence[str]
    answer: Answer | None = None
    text: str = ""
    review: str | None = None
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    """(points, 3): x, y and the confidence, which is NaN if it is not known."""


class Model:
    """Asks about each photo once. The replies are also appended to a file in `cache`, for the next start."""

    def __init__(self, pointer: "Pointer", cache: Path, photos: dict[str, Path]) -> None:
        info, given = pointer.info, pointer.settings.min_confidence
        listed, given = (dict(given), None) if isinstance(given, Mapping) else ({}, given)
        trained = (info.min_confidence if info and pointer.tiling and given is None else None) or {}
        self.thresholds: dict[str, float] = {"": given or 0, **trained, **listed}
        """The first value of each label's slider and, under the empty label, of any other's."""
        # A server may give no confidences, and then only the merging of tiles can apply a threshold.
        self.lowest = (given or 0) if pointer.is_served else 0
        self.columns = Columns.of(pointer, pointer.labels)
        """Its intervals hold only at the first value of a slider."""
        if info and trained:
            unfiltered = info.model_copy(update={"min_confidence": dict.fromkeys(trained, 0.0), "count_errors": None})
            pointer = pointer.with_handle(replace(pointer.handle, info=unfiltered))
        if listed or given:
            pointer = pointer.with_settings(min_confidence=dict.fromkeys(listed, 0.0) or self.lowest)
        self.pointer = pointer
        self.predictions: dict[tuple[str, str, bool], Prediction] = {}
        """By photo, label or question, and whether it is a question."""
        self._file = cache / f"predictions-{hashlib.sha256(repr(pointer.fingerprint()).encode()).hexdigest()[:16]}"
        for line in self._file.read_bytes().splitlines() if self._file.is_file() else ():
            # A kill may have cut a line short.
            with suppress(ValueError):
                key, stamp, values = json.loads(line)
                if key[0] in photos and stamp == file_stamp(photos[key[0]]):
                    self._keep(key, values)

    def predict(self, name: str, path: Path, asked: Sequence[str], as_questions: bool) -> None:
        """Fill in `predictions` for the labels, or the one question, that have no reply yet.

        The labels are asked about together, so that they share each tile's pass through the vision tower.
        """
        # This imports torch, which a folder with no model does not need.
        from pointing.inference.distribution_shift import describe_image_shift

        def fail(texts: Sequence[str], error: UserError) -> None:
            failure = Prediction("failed", [str(error).replace(str(path), name)])
            self.predictions.update({(name, text, as_questions): failure for text in texts})

        pointer, texts = self.pointer, []
        for text in asked:
            if (known := self.predictions.get((name, text, as_questions))) and known.status != "failed":
                continue
            try:
                if not as_questions:
                    pointer.resolve_labels([text])
                texts.append(text)
            except UserError as error:
                fail([text], error)
        if not texts:
            return
        try:
            pointer.check_size((image := pointer.image_reader.read(path)).size, name)
            if as_questions:
                replies = {text: pointer.ask(image, text)[0] for text in texts}
            else:
                pointer.check_scale(image.size, name)
                [replies] = pointer.predict_labels(image, texts)
        except UserError as error:
            return fail(texts, error)
        shift = describe_image_shift(pointer.handle, pointer.tiling, image)
        for text, reply in replies.items():
            values = {
                "status": reply.status,
                "notes": self._notes(name, shift, text, as_questions, reply),
                "answer": reply.answer,
                "text": reply.text[:5000],
                "review": reply.review,
                "points": [(round(it.x, 2), round(it.y, 2), it.confidence) for it in reply.points],
            }
            self._keep(key := (name, text, as_questions), values)
            with self._file.open("a") as file:
                file.write("\n" + json.dumps([key, file_stamp(path), values]))

    def _notes(self, name: str, shift: str | None, text: str, is_question: bool, reply: Reply) -> list[str]:
        from pointing.inference.prediction import ADVICE  # Imports torch.

        unknown = not is_question and self.pointer.trained_labels.describe_unknown(text)
        notes = [unknown, shift and f"{name} is {shift}"]
        notes.append(reply.review and f"Review this photo, which is unlike those in training ({reply.review})")
        if reply.status in ADVICE:
            notes.append(f"{text}: the reply is {reply.status}, and has no count: {ADVICE[reply.status]}")
        elif reply.status == "failed":
            notes.append(f"{text}: the server gave no reply; the terminal says why")
        elif reply.failed_tiles:
            notes.append(f"{text}: {reply.failed_tiles} tiles had no readable reply")
        return [note for note in notes if note]

    def _keep(self, key: Any, values: dict[str, Any]) -> None:
        points = np.array(values["points"], dtype=float).reshape(-1, 3)
        self.predictions[tuple(key)] = replace(Prediction(**values), points=points)

    def radius(self, label: str, longer_side: int) -> float:
        """The distance in pixels within which the user's point and the model's are on the same object.

        It is a quarter of an object's side, so that a click on a missed object leaves its neighbour's point.
        """
        sizes = self.pointer.crops.object_sizes if self.pointer.crops else {}
        return sizes.get(label, longer_side / 50) / 4

"""Settling the labels of an import: one spelling each, a name for objects with none, and which are kept."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from data_gen.importers.annotations import UNLABELLED, LabelledImage
from pointing.console import warn
from pointing.errors import UserError, did_you_mean

DEFAULT_LABEL = "objects"


def tidy(label: str) -> str:
    """With single spaces, no control characters, and accents in one form."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", label)).split())


def with_settled_labels(labelled: list[LabelledImage], asked: Sequence[str]) -> list[LabelledImage]:
    """Labels that differ only in letter case or spacing are one label, or each would be counted short."""
    written = dict.fromkeys(item.label for image in labelled for item in image.objects)
    first: dict[str, str] = {}
    for label in dict.fromkeys(map(tidy, written)):
        if (spelling := first.setdefault(label.casefold(), label)) != label:
            warn(f"the label {label!r} is taken to be {spelling!r}")
    if UNLABELLED in first:
        first[UNLABELLED] = _name_for_unlabelled(labelled, asked, others=len(first) > 1)

    def settled(label: str) -> str:
        return first.get(tidy(label).casefold(), label)

    spelt = {label: settled(label) for label in written}
    sets = {labels for image in labelled for labels in (image.marked, image.uncounted) if labels is not None}
    respelt = {labels: frozenset(map(settled, labels)) for labels in sets}
    return [
        replace(
            image,
            objects=tuple(
                it if spelt[it.label] == it.label else replace(it, label=spelt[it.label]) for it in image.objects
            ),
            marked=None if image.marked is None else respelt[image.marked],
            uncounted=respelt[image.uncounted],
        )
        for image in labelled
    ]


def kept_labels(labelled: list[LabelledImage], asked: Sequence[str]) -> list[str]:
    """Those `asked` for, or else all that have an object."""
    known = {item.label.casefold(): item.label for image in labelled for item in image.objects}
    for label in asked:
        if tidy(label).casefold() not in known:
            some = ", ".join(sorted(known.values())[:30]) + ", ..." * (len(known) > 30)
            raise UserError(f"unknown label {label!r}{did_you_mean(label, known)}; choose from {some}")
    return sorted({known[tidy(label).casefold()] for label in asked} or known.values())


def _name_for_unlabelled(labelled: list[LabelledImage], asked: Sequence[str], others: bool) -> str:
    if others:
        image = next(image for image in labelled if not all(tidy(item.label) for item in image.objects))
        raise UserError(f"{image.source}: an object in {image.id} has no label, though others have one")
    if len(asked) > 1 or not all(map(tidy, asked)):
        raise UserError("the source has no labels, so --label names its objects: give it one name")
    if not asked:
        unread = ", ".join(map(repr, dict.fromkeys(column for image in labelled for column in image.unread)))
        warn(
            f"the source has no labels, so its objects are called {DEFAULT_LABEL!r}; name them with --label"
            + f", or call their column `label` (not read: {unread})" * bool(unread)
        )
    return tidy(asked[0]) if asked else DEFAULT_LABEL

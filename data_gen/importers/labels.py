"""Label handling: unifying spellings, naming unlabelled objects, and selecting the labels to keep."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from data_gen.importers.annotations import UNLABELLED, LabelledImage
from pointing.console import warn
from pointing.errors import UserError, did_you_mean
from pointing.example import SceneObject

DEFAULT_LABEL = "objects"


def normalize_label(label: str) -> str:
    """Collapse whitespace, remove control characters and apply Unicode NFC normalisation."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", label)).split())


def _spelling_key(label: str) -> str:
    """Equal for labels that differ only in letter case, spacing, character width or a closing full stop."""
    key = unicodedata.normalize("NFKC", normalize_label(label)).casefold()
    return key.rstrip(". ") or key


def unify_labels(labelled_images: list[LabelledImage], requested: Sequence[str]) -> list[LabelledImage]:
    """Merge the spellings of a label, since each variant would otherwise be undercounted."""
    raw_labels = dict.fromkeys(label for image in labelled_images for label in image.label_counts)
    canonical: dict[str, str] = {}
    for label in dict.fromkeys(map(normalize_label, raw_labels)):
        if (spelling := canonical.setdefault(_spelling_key(label), label)) != label:
            warn(f"the label {label!r} is taken to be {spelling!r}")
    if UNLABELLED in canonical:
        canonical[UNLABELLED] = _name_for_unlabelled(labelled_images, requested, has_other_labels=len(canonical) > 1)

    def canonical_label(label: str) -> str:
        return canonical.get(_spelling_key(label), label)

    renamed = {label: canonical_label(label) for label in raw_labels}

    def relabel(item: SceneObject) -> SceneObject:
        label = renamed[item.label]
        return item if label == item.label else replace(item, label=label)

    label_sets = {
        labels
        for image in labelled_images
        for labels in (image.annotated_labels, image.uncountable_labels)
        if labels is not None
    }
    renamed_sets = {labels: frozenset(map(canonical_label, labels)) for labels in label_sets}
    return [
        replace(
            image,
            objects=tuple(map(relabel, image.objects)),
            counts=tuple((renamed[label], count) for label, count in image.counts),
            annotated_labels=None if image.annotated_labels is None else renamed_sets[image.annotated_labels],
            uncountable_labels=renamed_sets[image.uncountable_labels],
        )
        for image in labelled_images
    ]


def select_labels(labelled_images: list[LabelledImage], requested: Sequence[str]) -> list[str]:
    """Return the `requested` labels or, if there are none, every label that has an object."""
    known = {_spelling_key(label): label for image in labelled_images for label in image.label_counts}
    for label in requested:
        if _spelling_key(label) not in known:
            choices = ", ".join(sorted(known.values())[:30]) + (", ..." if len(known) > 30 else "")
            raise UserError(f"unknown label {label!r}{did_you_mean(label, known)}; choose from {choices}")
    return sorted({known[_spelling_key(label)] for label in requested} or known.values())


def _name_for_unlabelled(labelled_images: list[LabelledImage], requested: Sequence[str], has_other_labels: bool) -> str:
    if has_other_labels:
        image = next(image for image in labelled_images if not all(map(normalize_label, image.label_counts)))
        raise UserError(f"{image.origin}: an object in {image.id} has no label, though others have one")
    if len(requested) > 1 or not all(map(normalize_label, requested)):
        raise UserError("the source has no labels, so --label names its objects: give it one name")
    if not requested:
        columns = dict.fromkeys(column for image in labelled_images for column in image.unread_columns)
        unread_columns = ", ".join(map(repr, columns))
        hint = f", or call their column `label` (not read: {unread_columns})" if unread_columns else ""
        warn(f"the source has no labels, so its objects are called {DEFAULT_LABEL!r}; name them with --label{hint}")
    return normalize_label(requested[0]) if requested else DEFAULT_LABEL

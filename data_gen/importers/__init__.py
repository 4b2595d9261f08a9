"""Importers of labelled photos. To add one, write its file and list it here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import Importer, LabelledImage
from data_gen.importers.rows import rows_of
from data_gen.importers.voc import VOC
from pointing.atomic import refuse_existing
from pointing.console import progress, warn
from pointing.dataset import Dataset, write_dataset
from pointing.errors import UserError, look_up
from pointing.example import Example

IMPORTERS: dict[str, Importer] = {
    "voc": VOC,
}


def import_dataset(
    path: str | Path,
    folder: str | Path,
    format: str | None = None,
    images: str | Path | None = None,
    labels: Sequence[str] = (),
) -> Dataset:
    """Import the annotations at `path`, keeping the source's splits. `labels` keeps only those; by default, all."""
    path = Path(path)
    refuse_existing(Path(folder))
    for given in (path, images):
        if given is not None and not Path(given).exists():
            raise UserError(f"{given}: no such file or folder")
    name = format.lower() if format else _recognise(path)
    labelled = _one_spelling(look_up("format", name, IMPORTERS).read(path, Path(images) if images else None))
    _refuse_shared_images(labelled)
    known = {item.label.casefold(): item.label for image in labelled for item in image.objects}
    if not known:
        raise UserError(f"{path} has no labelled objects")
    kept = sorted({look_up("label", label.casefold(), known) for label in labels} or known.values())

    def rows(split: str) -> Iterator[Example]:
        for image in progress([image for image in labelled if image.split == split], f"import {split}", unit="images"):
            yield from rows_of(image, kept)

    splits = sorted({image.split for image in labelled}, key=lambda split: (split != "train", split != "val", split))
    return write_dataset(folder, {split: rows(split) for split in splits}, {"format": name})


def _recognise(path: Path) -> str:
    for name, importer in IMPORTERS.items():
        if importer.recognises(path):
            return name
    raise UserError(f"cannot tell the format of {path}; give --format, one of {', '.join(IMPORTERS)}")


def _one_spelling(labelled: list[LabelledImage]) -> list[LabelledImage]:
    """Labels that differ only in letter case are one label, or each would be counted short."""
    first: dict[str, str] = {}
    for label in dict.fromkeys(item.label for image in labelled for item in image.objects):
        if (spelling := first.setdefault(label.casefold(), label)) != label:
            warn(f"the label {label!r} is taken to be {spelling!r}")
    return [
        replace(image, objects=tuple(replace(item, label=first[item.label.casefold()]) for item in image.objects))
        for image in labelled
    ]


def _refuse_shared_images(labelled: list[LabelledImage]) -> None:
    sources: dict[Path, LabelledImage] = {}
    for image in labelled:
        if (other := sources.setdefault(image.path, image)) is not image:
            raise UserError(f"{other.source} and {image.source} both describe {image.path}")

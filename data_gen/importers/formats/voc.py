"""Pascal VOC: an XML file for each image, with the splits in `ImageSets/Main` or in the names of folders.

Coordinates are taken as the file gives them. Objects marked `difficult` are kept, as they are there to be counted.
"""

import itertools
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from data_gen.importers.annotations import Importer, LabelledImage, boxed
from data_gen.importers.files import child, declared_size, files_in, number, read_xml
from data_gen.importers.image_finder import ImageFinder, stem_of
from data_gen.importers.source import Source
from data_gen.importers.split_lists import read_split_lists
from data_gen.importers.splits import UNLISTED, folder_split
from pointing.errors import UserError
from pointing.example import SceneObject, Size
from pointing.images import IMAGE_SUFFIXES


def recognises(source: Source) -> bool:
    return any(_fits(read_xml(file)) for file in source.sample(".xml"))


def read(source: Source) -> list[LabelledImage]:
    documents = source.documents(source.candidates(".xml"), read_xml, _fits, "Pascal VOC")
    labelled: list[LabelledImage] = []
    anywhere = ImageFinder(source, [(file, file.stem) for file in source.candidates(".xml")])
    for folder, group in itertools.groupby(documents, lambda document: document[0].parent):
        root = folder.resolve().parent if folder.resolve().name.lower() == "annotations" else folder
        photos, finder = child(root, "JPEGImages"), anywhere
        if files_in(photos, *IMAGE_SUFFIXES) and not source.images:
            finder = ImageFinder(source, [(file, file.stem) for file in files_in(folder, ".xml")], photos)
        images = [_read_file(file, element, finder, folder_split(file, source.folder)) for file, element in group]
        splits, unmatched = read_split_lists([child(child(root, "ImageSets"), "Main")] * source.path.is_dir(), images)
        if unmatched:
            raise UserError(f"{unmatched[0]}, but {folder} has no XML file of that name")
        if splits:
            images = [replace(image, split=splits.get(index, UNLISTED)) for index, image in enumerate(images)]
        labelled += images
    return labelled


VOC = Importer(recognises, read)


def _fits(root: Element) -> bool:
    return root.tag == "annotation"


def _read_file(file: Path, root: Element, finder: ImageFinder, split: str | None) -> LabelledImage:
    objects = tuple(_read_object(item, f"{file}, object {n}") for n, item in enumerate(root.findall("object"), 1))
    if len(objects) < len(root.findall(".//object")):
        raise UserError(f"{file} has <object> elements that are not directly inside <annotation>")
    # Files are often renamed in pairs, which leaves <filename> stale; so the XML file's own name comes first.
    named = (root.findtext("filename") or "").strip()
    own = [named] if stem_of(named) == file.stem else []
    image = finder.find(file, *own, file.stem, stem_of(named), named, split=split)
    return LabelledImage(file.stem, image, file, objects, split, _read_size(root, file))


def _read_size(root: Element, file: Path) -> Size | None:
    texts = {side: (root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")}
    width, height = (number(text, f"{file}: <size/{side}>") if text else None for side, text in texts.items())
    return declared_size(width, height)


def _read_object(item: Element, where: str) -> SceneObject:
    label = (item.findtext("name") or "").strip()
    if not label:
        raise UserError(f"{where} has no <name>")
    if len(item.findall("bndbox")) > 1:
        raise UserError(f"{where} has more than one <bndbox>")
    edges = (f"bndbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
    left, top, right, bottom = (number(item.findtext(edge), f"{where}: <{edge}>") for edge in edges)
    return boxed(label, (left, top, right, bottom))

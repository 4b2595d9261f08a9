"""An example as a Parquet row, and back."""

from typing import Any

import pyarrow as pa

from pointing.example import Example, SceneObject


def row_schema(boolean_answers: bool) -> pa.Schema:
    """The schema carries `datasets` metadata, which makes `image` load as a picture."""
    from datasets import Features, Image, List, Value  # Slow to import, and only writing needs it.

    text, number = Value("string"), Value("float64")
    scene_object = {"x": number, "y": number, "label": text, "box": List(number), "shape": text, "color": text}
    return Features(
        id=text,
        image_id=text,
        image=Image(),
        width=Value("int32"),
        height=Value("int32"),
        task=text,
        query=text,
        answer=Value("bool" if boolean_answers else "int64"),
        objects=List(scene_object),
        text=text,
    ).arrow_schema


def to_row(example: Example) -> dict[str, Any]:
    row = {name: getattr(example, name) for name in Example.__slots__}
    if example.image is not None:
        row["image"] = {"bytes": example.image, "path": None}
    if example.objects is not None:
        row["objects"] = [{name: getattr(item, name) for name in SceneObject.__slots__} for item in example.objects]
    return row


def from_row(row: dict[str, Any]) -> Example:
    image, objects = row.get("image"), row["objects"]
    if objects is not None:
        objects = tuple(
            SceneObject(
                item["x"], item["y"], item["label"], item["box"] and tuple(item["box"]), item["shape"], item["color"]
            )
            for item in objects
        )
    row.update(image=image and image["bytes"], objects=objects)
    return Example(**row)

"""Photos as the analyses need them: one image that the model sees whole, at the scale of its training crops."""

from dataclasses import replace

from pointing.example import Example
from pointing.images import decode_image, encode_png
from pointing.inference.tiles import Tiling
from pointing.transforms import CropSettings, Warp, hide_unlabelled


def fullest_tile(example: Example, crops: CropSettings) -> Example:
    """The tile with the most objects, at the label's finest scale. Only a count of located objects is cropped."""
    if example.image is None or example.objects is None or not example.question_type.counts:
        return example
    example = hide_unlabelled(example)
    assert example.image and example.objects is not None
    size, level = (crops.crop_size, crops.crop_size), crops.levels_of(example.query)[0]
    tiling = Tiling(crops.tiles[level], crops.crop_size)
    taught = crops.taught_at(level, example.query, example.objects)
    objects = {
        tile: Warp.around(tile.centre, size, tiling.scale).objects(taught) for tile in tiling.tiles(example.size)
    }
    tile = max(objects, key=lambda tile: len(objects[tile]))
    [picture] = tiling.cut(decode_image(example.image, example.id), [tile])
    image, inside = encode_png(picture), objects[tile]
    return replace(example, image=image, width=size[0], height=size[1], objects=inside, answer=len(inside))

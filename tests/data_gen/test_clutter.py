import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from data_gen import load_task
from pointing import UserError
from pointing.images import decode_image


def task(counts=20, **scenes):
    return load_task("counting", {"diversity": "random", "splits": {"train": {"counts": counts}}} | scenes)


def largest_overlap(objects):
    def covered(box, other):
        sides = (min(box[axis + 2], other[axis + 2]) - max(box[axis], other[axis]) for axis in (0, 1))
        return np.prod([max(0, side) for side in sides]) / (box[2] - box[0]) ** 2

    return max(covered(one.box, other.box) for one, other in itertools.permutations(objects, 2))


@settings(max_examples=30)
@given(st.floats(0, 0.9), st.sampled_from(["28", "12-28"]), st.sampled_from([0, 1]), st.integers(0, 99))
def test_objects_overlap_by_at_most_the_stated_share_and_stay_on_the_canvas(overlap, size, dense, index):
    objects = task(overlap=overlap, size=size, dense=dense).sample(0, "train", index).objects
    assert largest_overlap(objects) <= overlap + 1e-9
    assert all(0 <= edge <= 256 for item in objects for edge in item.box)


def test_overlap_makes_room_for_more_objects():
    with pytest.raises(UserError, match="room for"):
        task(80)
    assert largest_overlap(task(80, overlap=0.5).sample(0, "train", 0).objects) > 0.4


def test_a_folder_beside_the_yaml_file_supplies_backgrounds_and_moves_no_object(tmp_path):
    (tmp_path / "Ground").mkdir()
    for name, color in {"a.png": (10, 60, 20), "b.PNG": (90, 70, 30), ".hidden.png": (0, 0, 0)}.items():
        Image.new("RGB", (90, 700), color).save(tmp_path / "Ground" / name)
    (tmp_path / "scenes.yaml").write_text("background: Ground")
    cluttered, plain = load_task("counting", tmp_path / "scenes.yaml"), load_task("counting", "paper")
    examples = [cluttered.sample(0, "train", index) for index in range(8)]
    medians = {tuple(np.median(np.asarray(decode_image(row.image)), (0, 1))) for row in examples}
    assert medians == {(10, 60, 20), (90, 70, 30)}
    assert examples[3] == cluttered.sample(0, "train", 3)
    assert examples[3].objects == plain.sample(0, "train", 3).objects


def test_a_background_that_is_neither_a_colour_nor_a_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="'whte' is not a colour"):
        task(background="whte")
    with pytest.raises(UserError, match="holds no images"):
        task(background=tmp_path)


def test_a_damaged_background_gives_way_to_another(tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(b"not an image")
    with pytest.raises(UserError, match="no image that can be read"):
        task(background=tmp_path / "a.png").sample(0, "train", 0)
    Image.new("RGB", (8, 8), (10, 60, 20)).save(tmp_path / "b.png")
    scenes = task(0, background=tmp_path)
    assert {decode_image(scenes.sample(0, "train", index).image).getpixel((0, 0)) for index in range(6)} == {
        (10, 60, 20)
    }
    assert "a.png" in capsys.readouterr().err

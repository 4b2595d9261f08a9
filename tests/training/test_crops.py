"""The data path with augmentation: pure draws, windows, derived scales and soft targets."""

import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from pointing import SceneObject, UserError, write_dataset
from pointing.traces import Canvas, trace_format
from pointing.training.data.crops import ObjectSizes
from pointing.training.data.schedule import epoch_numbers
from pointing.training.data.sources import StoredSource, write_store
from pointing.training.train_mode import build_trainer
from pointing.transforms import CropSettings
from tests.samples import COMPACT, PACKED, PADDED, dotted, draws, prepared_for
from tests.tiny_models import SEEING, save_tiny_model

CROPS = COMPACT | {"scale": 0.75}


@pytest.fixture(scope="module")
def large_photos(tmp_path_factory):
    rows = [dotted(f"photo-{index}", (700, 450), count=200) for index in range(2)]
    return write_dataset(tmp_path_factory.mktemp("large") / "data", {"train": rows})


@pytest.fixture(scope="module")
def compact(large_photos, tmp_path_factory):
    return prepared_for(tmp_path_factory.mktemp("compact"), large_photos, "real_count", **CROPS)


def test_sparse_photos_repeat_each_labels_windows_in_proportion_to_their_objects(tmp_path):
    counts = [("cats", 1), ("cats", 5), ("dogs", 1), *[("dogs", 0)] * 12]
    rows = [replace(dotted(str(n), (96, 96 + n), count), query=label) for n, (label, count) in enumerate(counts)]
    write_store(tmp_path / "store", rows, crops := CropSettings(scale=1, crop_size=48, object_sizes={}))
    source = StoredSource(tmp_path / "store", crops)
    # Three windows of 15 hold objects, so each is repeated three times on average.
    draws_of = Counter(source[index].example.id for index in range(len(source)))
    assert [draws_of[row.id] for row in rows] == [1 + 1, 1 + 5, 1 + 3, *[1] * 12]


def test_an_epoch_is_how_often_a_row_was_drawn_before():
    assert epoch_numbers(np.array([[2, 0, 2], [1, 2, 0]])).tolist() == [[0, 0, 1], [0, 2, 1]]


def test_an_example_depends_on_its_seed_epoch_and_index_alone(compact, large_photos, tmp_path):
    def drawn(examples, index, epoch):
        example = examples.get(index, epoch)
        return example.answer, example.load_image().tobytes()

    examples = compact.training_set("point")
    first = {(index, epoch): drawn(examples, index, epoch) for index in range(3) for epoch in range(3)}
    assert len(set(first.values())) == 9
    in_a_worker = pickle.loads(pickle.dumps(examples))
    assert {key: drawn(in_a_worker, *key) for key in reversed(first)} == first
    assert drawn(compact.training_set("direct"), 1, 2)[1] == first[1, 2][1]
    reseeded = prepared_for(tmp_path, large_photos, "real_count", seed=1, **CROPS)
    assert drawn(reseeded.training_set("point"), 0, 0) != first[0, 0]


def test_auxiliary_signals_are_drawn_anew_in_each_epoch(scenes, tmp_path):
    examples = prepared_for(tmp_path, scenes, max_steps=2, counting_on=1).training_set("direct")
    assert len({examples.get(0, epoch).prompt for epoch in range(5)}) > 3
    assert len({examples.get(40, epoch).prompt for epoch in range(5)}) > 3


def test_a_later_draw_that_is_too_long_is_refused_before_training(scenes, tmp_path):
    settings = {"counting_on": 0.1, "fillers": 3, "text_replay": 0, "max_steps": 30, "modes": "point"}
    first_epoch = prepared_for(tmp_path / "free", scenes, **settings).longest("point")
    with pytest.raises(UserError, match=f"over the limit of {len(first_epoch.ids)}"):
        prepared_for(tmp_path / "tight", scenes, max_length=len(first_epoch.ids), **settings)


def test_windows_hold_every_object_once(compact):
    source = compact.source
    windows = {int(key): source[index] for index, key in enumerate(source.image_keys())}
    assert len(windows) == 2 * 4
    assert sum(len(window.example.objects) for window in windows.values()) == 2 * 200


@pytest.mark.parametrize("family", SEEING)
def test_a_crops_trace_points_at_its_dots_in_every_family(family, large_photos, tmp_path):
    model = save_tiny_model(family, tmp_path / "model")
    settings = {"scale": 0.8, "crop_size": 64, "flips": "both", "rotation": 180, "zoom": 0.2, "max_pixels": 40_000}
    prepared = prepared_for(tmp_path, large_photos, "real_count", model_name_or_path=model, **settings)
    points = 0
    for epoch in range(12):
        example = prepared.training_set("point").get(0, epoch)
        pixels = np.asarray(example.load_image()).astype(int)
        red = pixels[..., 0] - pixels[..., 1] > 100
        trace = trace_format("numbered").parse(example.answer, Canvas((64, 64)))
        assert all(red[min(int(point.y), 63), min(int(point.x), 63)] for point in trace.points)
        assert ndimage.label(red[6:-6, 6:-6])[1] <= trace.answer
        points += trace.answer
    assert points > 5


def row(label, side, positions, size=(1200, 900)):
    boxes = [side and (x, y, x + side, y + side) for x, y in positions]
    objects = tuple(SceneObject(x, y, label, box) for (x, y), box in zip(positions, boxes, strict=True))
    return replace(dotted("a"), query=label, objects=objects, width=size[0], height=size[1])


def test_the_scale_follows_boxes_and_keeps_the_smallest_label_visible():
    grid = [(100 * x, 100 * y) for x in range(5) for y in range(5)]
    assert ObjectSizes.of([row("cells", 80, grid)]).scale(20) == 0.25
    mixed = ObjectSizes.of([row("cells", 80, grid), row("specks", 25, grid[:2]), row("giants", 150, grid[:1])])
    assert mixed.scale(20) == 0.4
    assert mixed.crop_size(0.4, range(48, 129, 8)) == 72


def test_without_boxes_the_scale_follows_spacing_unless_points_are_sparse():
    dense = ObjectSizes.of([row("trees", None, [(16 * x, 16 * y) for x in range(9) for y in range(9)])])
    assert (dense.method, dense.scale(20)) == ("point spacing", 1)
    for positions in ([(5, 5)], [(5, 5), (900, 800)]):
        sparse = ObjectSizes.of([row("boats", None, positions)])
        assert (sparse.method, sparse.overall) == ("photo size", 100)


def test_image_tokens_are_taught_every_labels_objects(tmp_path):
    photo = dotted("a", (64, 64), count=0)
    cats, dogs = (SceneObject(9, 21, "cats"),), (SceneObject(61, 3, "dogs"),)
    rows = [replace(photo, id=it[0].label, query=it[0].label, answer=1, objects=it) for it in (cats, dogs)]
    plain = {
        "crops": False,
        "flips": "none",
        "rotation": 0,
        "zoom": 0,
        "architecture": "{backbone: null, image_size: 64}",
    }
    prepared = prepared_for(tmp_path, write_dataset(tmp_path / "d", {"train": rows}), "real_count", **plain)
    example, piece = prepared.training_set("point").get(0), prepared.chat.piece
    assert (example.prompt, example.answer) == ("Point to each cats", "1:(14.1, 32.8). [1]")
    assert len(example.ids) == 2 + 64 + 1 + 6
    cells = {cell: [piece(token) for token in tokens] for cell, tokens in enumerate(example.targets[3:67].tolist())}
    assert {cell: said for cell, said in cells.items() if said != ["[0]"] * 3} == {
        7: ["[0]", "[0]", "dogs"],
        2 * 8 + 1: ["14.1, ", "32.8)", "cats"],
    }


def loss_and_gradients(prepared, folder, **changes):
    config = prepared.config.replace(attention_loss=0, **changes)
    trainer = build_trainer(replace(prepared, config=config), "point", folder)
    loss = trainer.compute_loss(trainer.model.train(), trainer.data_collator(draws(0, 1, 2, 3, 4)))
    return loss, torch.autograd.grad(loss, list(trainer.model.parameters()))


def test_soft_targets_give_the_same_loss_packed_and_padded(compact, tmp_path):
    packed, padded = (loss_and_gradients(compact, tmp_path, **path) for path in (PACKED, PADDED))
    torch.testing.assert_close(packed, padded, rtol=1e-3, atol=1e-5)


def test_only_empty_image_tokens_are_dropped_and_packed_and_padded_batches_agree(large_photos, tmp_path):
    prepared = prepared_for(tmp_path, large_photos, "real_count", **CROPS, image_token_dropout=1)
    examples, image_token = prepared.training_set("point"), prepared.chat.family.image_token_id
    shares = []
    for epoch in range(20):
        conversation = examples.conversations.get(0, epoch)
        dropped, whole = (
            examples.tokenize(conversation).dropped,
            examples.tokenize(replace(conversation, token_dropout=None)),
        )
        assert (whole.ids[dropped] == image_token).all()
        assert {prepared.chat.piece(token) for token in whole.targets[dropped + 1].ravel().tolist()} <= {"[0]"}
        shares.append(len(dropped) / (whole.ids == image_token).sum())
    assert min(shares) < 0.2 < 0.6 < max(shares)
    packed, padded = (loss_and_gradients(prepared, tmp_path, **path) for path in (PACKED, PADDED))
    torch.testing.assert_close(packed, padded, rtol=1e-3, atol=1e-5)


def test_soft_targets_with_no_spread_give_trls_own_loss(compact, tmp_path):
    sharp, stock, smooth = (
        loss_and_gradients(compact, tmp_path, coordinate_smoothing=spread, image_token_labels=0)
        for spread in (0.01, 0, 1)
    )
    torch.testing.assert_close(sharp, stock, rtol=1e-3, atol=1e-5)
    assert abs(smooth[0] - stock[0]) > 1e-4


def test_soft_targets_are_refused_for_a_model_that_spells_out_numbers(photos, pretrained, tmp_path):
    with pytest.raises(UserError, match="need a token for each coordinate"):
        prepared_for(tmp_path, photos, model_name_or_path=pretrained, trace="numbered", coordinate_smoothing=0.7)

"""The aids that teach pointing, on the tiny twin of every family."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import GenerationConfig

import pointing
from pointing import Pointer, UserError, write_dataset
from pointing.images import decode_image
from pointing.models.attention import AttentionProbe
from pointing.models.loading import load_family, load_weights
from pointing.training.aids.alignment import align_projector, heat_map
from pointing.training.aids.attention_loss import attention_loss
from pointing.training.aids.shallow import restarted
from pointing.training.data.feature_cache import FeatureCache
from pointing.training.train_mode import build_trainer
from tests.samples import COMPACT, dotted, draws, prepared_for, read_lines, stopped_by_sigterm, weights
from tests.tiny_models import GENERIC, SEEING, save_tiny_model

TOKENS = {"coordinate_tokens": 32, "coordinate_smoothing": 0.5, "window": 4, "max_pixels": 100_000}
GEOMETRY = {"image_token_labels": 0.5, "point_order": "rows"}
FAST_PATH = {"attention_loss": 1, "shallow_layers": 1, "full_depth_steps": 1}
QUICK = {"max_steps": 3, "global_batch_size": 2, "warmup_steps": 0, "learning_rate": 1e-3}
EVALUATION = {"use_cpu": True, "modes": ["point"], "eval_limit": 2, "max_new_tokens": 9}
LAPTOP = {"config": "laptop", "max_pixels": 128**2, "shallow_layers": 1, "full_depth_steps": 1, "lora_r": 4}


def prepared_with_aids(family, photos, folder, **more):
    aids = TOKENS | (GEOMETRY if family not in ("llava_onevision", "lfm2_vl") else {})
    aids |= FAST_PATH if family in SEEING else {}
    model = save_tiny_model(family, folder / "model")
    return prepared_for(folder / "run", photos, "real_count", model_name_or_path=model, **QUICK | aids | more)


@pytest.fixture(scope="module", params=[*SEEING, *GENERIC])
def prepared(request, photos, tmp_path_factory):
    return prepared_with_aids(request.param, photos, tmp_path_factory.mktemp(request.param))


def test_a_point_is_three_tokens_that_decode_to_plain_text(prepared):
    chat, text = prepared.chat, "1:(4.7, 29.7), 2:(98.4, 1.6). [2]"
    x_ids, y_ids = chat.family.coordinate_tokens.ids
    ids = chat.encode(text).tolist()
    assert chat.decode(ids) == text
    assert [token for token in ids if token in (*x_ids, *y_ids)] == [x_ids[1], y_ids[9], x_ids[31], y_ids[0]]
    assert prepared.is_adapted == (chat.family.name != "compact")
    assert not prepared.is_adapted or ids.index(y_ids[0]) == 5


def test_new_tokens_leave_the_model_as_it_was_and_near_bins_start_alike(prepared):
    if not prepared.is_adapted:
        pytest.skip("the compact model has its own")
    before, after = (load_weights(model, "float32") for model in (prepared.given_model(), prepared.initial_model()))
    ids = torch.from_numpy(prepared.chat.prompt_ids("Count.", None))[None].long()
    logits = before(input_ids=ids).logits
    torch.testing.assert_close(after(input_ids=ids).logits[..., : logits.shape[-1]], logits)
    for layer in (after.get_input_embeddings(), after.get_output_embeddings()):
        x, y = (layer.weight[axis] for axis in prepared.chat.family.coordinate_tokens.ids)
        assert (x[4] - x[5]).norm() < (x[4] - x[20]).norm() < (x[4] - y[4]).norm()


def test_labels_and_attention_targets_are_on_the_image_tokens_that_hold_the_object(prepared):
    if not prepared.config.aids.image_token_labels:
        pytest.skip("this family's geometry is not known")
    examples, family = prepared.training_set("point"), prepared.chat.family
    conversation = replace(examples.conversations.get(1), given_point=None)
    example, [point] = examples.tokenize(conversation), conversation.trace.points
    image_tokens = np.flatnonzero(example.ids == family.image_token_id)
    left, top, right, bottom = family.token_boxes(example.size).T
    holds = (left <= point.x) & (point.x < right) & (top <= point.y) & (point.y < bottom)
    labels = example.targets[image_tokens + 1]
    assert holds.any()
    assert ((labels[:, 2] == prepared.chat.encode("dots")[0]) == holds).all()
    written = np.isin(example.ids, family.coordinate_tokens.ids)
    assert (labels[holds, :2] == example.ids[written]).all()
    if prepared.config.aids.attention_loss:
        assert set(example.attended[written]) <= set(image_tokens[holds])


def test_the_aided_loss_does_not_depend_on_the_batch_and_reaches_the_new_tokens(prepared, tmp_path):
    trainer = build_trainer(prepared, "point", tmp_path)

    def loss(*rows):
        return trainer.compute_loss(trainer.model, trainer.data_collator(draws(*rows)), num_items_in_batch=1)

    loss(0, 3, 5).backward()
    trainer.state.global_step = 2
    torch.testing.assert_close(loss(0, 3, 5), loss(0) + loss(3) + loss(5), rtol=1e-3, atol=0)
    assert trainer.model.get_input_embeddings().weight.grad[prepared.chat.family.coordinate_tokens.ids].any()


def test_shallow_steps_train_the_first_layers_and_the_others_the_last(photos, tmp_path):
    trainer = build_trainer(prepared_with_aids("qwen2_vl", photos, tmp_path), "point", tmp_path)
    layers = trainer.family.decoder(trainer.model).layers
    for step, expected in ((1, [True, False]), (2, [False, True])):
        trainer.model.zero_grad()
        trainer.state.global_step = step
        trainer.compute_loss(trainer.model, trainer.data_collator(draws(3))).backward()
        assert [layer.mlp.up_proj.weight.grad is not None for layer in layers] == expected
    assert list(map(restarted(lambda step: 0.5, 2, 6), range(6))) == [0.5, 0.5, 2, 1.5, 1, 0.5]


def test_the_attention_loss_is_the_cross_entropy_within_an_example():
    probe = AttentionProbe(0)
    probe.queries, probe.keys, probe.scale = torch.ones(1, 4, 6, 1), torch.zeros(1, 2, 6, 1), 0.5
    probe.keys[0, 0, :, 0] = 2 * torch.tensor([9.0, 9, 1, 3, 4, 9]).log()
    # The example starts at token 2, and token 4 gives token 3 three eighths of its attention.
    assert attention_loss(probe, torch.tensor([[2, 4, 3]])).item() == pytest.approx(-np.log(3 / 8))
    assert attention_loss(probe, torch.tensor([[0, 1, 0], [2, 4, 3]])).item() == pytest.approx(-np.log(3 / 16))
    assert attention_loss(probe, torch.zeros(0, 3, dtype=int)).item() == 0


def test_alignment_puts_a_planted_heat_map_into_the_image_tokens(tmp_path):
    torch.manual_seed(0)
    projector = load_weights(save_tiny_model("idefics3", tmp_path), "float32").model.connector
    direction = torch.randn(16)

    def image():
        places = torch.rand(2, 2)
        return heat_map(places, 8).reshape(-1, 1) * direction + 0.05 * torch.randn(64, 16), places

    images, (patches, places) = [image() for _ in range(30)], image()
    before = projector(patches[None])[0]
    align_projector(projector, lambda: images)
    added, heat = (
        projector(patches[None])[0] - before,
        projector.pixel_shuffle(heat_map(places, 8).view(1, 64, 1), 4)[0],
    )
    # The directions are orthonormal, so products of tokens are those of their heat.
    torch.testing.assert_close(*((x @ x.T) / (x @ x.T).max() for x in (added, heat)), rtol=0, atol=0.05)
    assert heat_map(torch.tensor([[0.8, 0.3]]), 8).argmax() == 2 * 8 + 6


def test_a_shift_moves_labels_pixels_and_cached_features_alike(photos, tmp_path):
    model = save_tiny_model("idefics3", tmp_path / "model")
    prepared = prepared_for(tmp_path / "run", photos, "real_count", model_name_or_path=model, **LAPTOP | QUICK)

    class Pixels:
        def tower_features(self, model, images):
            return [torch.tensor(np.array(images[0].resize((8, 8), Image.Resampling.BOX))).float().view(1, 64, 3)]

    cache, shifts = FeatureCache(tmp_path / "cache"), set()
    cache.write(torch.nn.Identity(), Pixels(), [0], lambda key: prepared.source[4].load_image())
    for epoch in range(8):
        conversation = prepared.conversations.get(4, epoch)
        image = conversation.augmented.load_image()
        assert {image.getpixel((item.x, item.y)) for item in conversation.augmented.example.objects} == {(255, 0, 0)}
        assert cache.read([0], [conversation.patch_shift]).equal(Pixels().tower_features(None, [image])[0])
        shifts.add(conversation.patch_shift)
    assert len(shifts) > 4


STOCK = """
import sys
from transformers import AutoModelForImageTextToText, AutoProcessor
folder, image, prompt = sys.argv[1:]
model, processor = AutoModelForImageTextToText.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
turn = {"role": "user", "content": [{"type": "image", "path": image}, {"type": "text", "text": prompt}]}
inputs = processor.apply_chat_template(
    [turn], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
)
reply = model.generate(**inputs, max_new_tokens=9)[0, inputs["input_ids"].shape[1] :]
assert "pointing" not in sys.modules
print(processor.decode(reply, skip_special_tokens=True).strip())
"""


def test_image_tokens_are_dropped_alike_with_and_without_cached_features(photos, tmp_path, monkeypatch):
    model = save_tiny_model("idefics3", tmp_path / "model")
    prepared = prepared_for(
        tmp_path,
        photos,
        "real_count",
        **LAPTOP | QUICK | {"model_name_or_path": model, "max_steps": 9, "shift_patches": False},
    )

    def loss(is_cached):
        trainer = build_trainer(prepared, "point", tmp_path)
        batch = trainer.data_collator(draws(1, 2, 3))
        assert ("tower_features" in batch, "kept_image_tokens" in batch) == (is_cached, True)
        return trainer.compute_loss(trainer.model, batch).item()

    cached = loss(True)
    monkeypatch.setattr(FeatureCache, "fill", lambda *_: False)
    assert loss(False) == pytest.approx(cached, rel=1e-3)


def test_the_laptop_recipe_resumes_exactly_and_saves_an_ordinary_checkpoint(tmp_path):
    photos = write_dataset(tmp_path / "data", {"train": map(dotted, "abcd"), "test": map(dotted, "ef")})
    model = save_tiny_model("smolvlm", tmp_path / "model")
    GenerationConfig(do_sample=True, temperature=5.0, repetition_penalty=1.5).save_pretrained(model)
    settings = LAPTOP | QUICK | EVALUATION | {"model_name_or_path": model, "max_steps": 25, "learning_rate": 0.03}
    settings |= {"full_depth_steps": 10, "coordinate_tokens": 4}
    whole = pointing.train(photos, tmp_path / "whole", **settings).checkpoints["point"]
    with stopped_by_sigterm():
        pointing.train(photos, tmp_path / "resumed", **settings)
    resumed = pointing.train(photos, tmp_path / "resumed", **settings).checkpoints["point"]
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)

    shutil.rmtree(model)
    saved = json.loads((whole / "generation_config.json").read_text())
    assert not saved["do_sample"] and not saved.keys() & {"temperature", "repetition_penalty"}
    example = next(photos.examples("test"))
    [line] = (line for line in read_lines(tmp_path / "whole/predictions.jsonl") if line["id"] == example.id)
    decode_image(example.image, "").save(tmp_path / "photo.png")
    words = sys.executable, "-c", STOCK, whole, tmp_path / "photo.png", Pointer(whole).question("dots")
    assert subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip() == line["text"]
    assert line["text"].startswith("1:(")

    again = prepared_for(tmp_path / "again", photos, "real_count", model_name_or_path=whole, **LAPTOP)
    assert not again.is_adapted
    with pytest.raises(UserError, match="already has 4 coordinate tokens"):
        prepared_for(tmp_path / "other", photos, "real_count", model_name_or_path=whole, coordinate_tokens=8)


def test_the_compact_model_takes_its_bins_from_the_same_flag(photos, tmp_path):
    prepared = prepared_for(tmp_path, photos, "real_count", coordinate_tokens=10, max_steps=1, **COMPACT)
    assert load_family(prepared.initial_model()).coordinate_tokens.bins == 10


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"coordinate_tokens": 8, "trace": "qwen3-vl"}, "coordinate tokens are in percent"),
        ({"align_projector": True}, "needs SmolVLM with one view"),
        ({"shallow_layers": 2}, "below the decoder's 2 layers"),
        ({"attention_loss": 1, "attn_implementation": "eager"}, "attention_loss needs"),
    ],
)
def test_an_aid_that_cannot_work_is_refused(settings, cause, photos, pretrained, tmp_path):
    with pytest.raises(UserError, match=cause):
        prepared_for(tmp_path, photos, "real_count", model_name_or_path=pretrained, **settings)

import json
import re
from collections import Counter

import pytest
import torch
from PIL import Image

from data_gen import generate_dataset, load_task
from pointing import Reply
from pointing.models.loading import load_weights
from pointing.scoring import score_split
from pointing.traces import Trace, trace_format
from pointing.training.data.conversations import PromptStyle
from tests.samples import prepared_for, refusal, run_recipe

SPLITS = {
    "train": {"counts": 1, "per_count": 150},
    "test_id": {"counts": 1, "per_count": 4},
    "test_ood": {"counts": [1, 4], "per_count": 30, "conjunctions": "unseen"},
}


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    return generate_dataset(load_task("search", {"base": "tiny", "splits": SPLITS}), tmp_path_factory.mktemp("s") / "d")


def test_always_answering_true_scores_one_half(searches):
    rows = list(searches.examples("test_ood"))
    scores = score_split([(row, Reply("", "ok", True)) for row in rows], trace_format("direct"))
    assert (scores["accuracy"], scores["answered_true"], scores["mean_absolute_error"]) == (0.5, 1, None)
    assert {count: score["accuracy"] for count, score in scores["by_count"].items()} == {"0": 0, "1": 1, "4": 1}


def test_a_trace_that_stops_at_the_target_has_missed_nothing(searches):
    replies = [(row, Reply("", "ok", row.answer, Trace.of(row).points)) for row in searches.examples("test_ood")]
    scores = score_split(replies, trace_format("described"))
    assert [scores[name] for name in ("accuracy", "f1", "point_count_accuracy", "binding_errors")] == [1, 1, 1, 0]


def test_text_replay_is_right_and_never_asks_for_a_held_out_target(searches, tmp_path):
    styles = {
        "point": PromptStyle(trace_format("described"), "{label}"),
        "direct": PromptStyle(trace_format("direct"), "{label}"),
    }
    conversations, asked = prepared_for(tmp_path, searches, "point_search", max_steps=100).conversations, set()
    for number in range(400):
        row = conversations.get(searches.rows("train") + number)
        turns = {mode: row.render(style) for mode, style in styles.items()}
        listed, _, query = turns["direct"][0].rpartition('"')
        things = [f"{color} {shape}" for shape, color in re.findall(r'"shape": "(.)", "color": "(\w+)', listed)]
        assert turns["direct"][1] == f"[{query in things}]"
        assert turns["point"][1].count("shape") == (things.index(query) + 1 if query in things else len(things))
        asked.add(query)
    assert len(asked) == 26
    assert not asked & searches.labels("test_ood")


def test_a_model_that_never_learnt_is_labelled_so(tmp_path, capsys):
    scenes = json.dumps({"base": "tiny", "splits": SPLITS})
    options = {"scenes": scenes, "max_steps": 2, "eval_limit": 4, "max_new_tokens": 4}
    assert "no count to go on from" in refusal(capsys, run_recipe, tmp_path, "point_search", counting_on=1, **options)
    run_recipe(tmp_path, "point_search", **options)
    assert "The direct model has not learnt the task" in capsys.readouterr().out
    report = (tmp_path / "report.html").read_text()
    assert "The direct model has not learnt the task" in report
    assert "the number of targets" in report
    assert {entry["task"] for entry in json.loads((tmp_path / "results.json").read_text())["results"]} == {"search"}


@pytest.fixture(scope="module")
def compact_search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compact")
    task = load_task("search", {"base": "no-shortcut", "splits": {"train": {"counts": 1, "per_count": 100}}})
    dataset = generate_dataset(task, folder / "data")
    return task, prepared_for(folder, dataset, "point_search", config="compact", image_token_dropout=0)


def test_the_compact_models_image_tokens_learn_shape_colour_and_the_query(compact_search):
    task, prepared = compact_search
    scene, piece = task.sample(0, "train", 0), prepared.chat.piece
    color, shape = scene.query.split()
    for mode in ("point", "direct"):
        example = prepared.training_set(mode).get(0)
        assert [piece(token) for token in example.ids[:2].tolist()] == [color, f" {shape}"]
        labels = Counter(tuple(map(piece, tokens[2:])) for tokens in example.targets[3 : 3 + 36].tolist())
        letters = Counter(
            (
                f', "shape": "{item.shape}"',
                f', "color": "{item.color}"',
                color if item.color == color else "[0]",
                f" {shape}" if item.shape == shape else "[0]",
            )
            for item in scene.objects
        )
        assert labels == letters + Counter({("[0]", "[0]", color, f" {shape}"): 36 - 12})


def test_a_points_last_token_learns_what_it_shares_with_the_query_and_mostly_the_next_token(compact_search):
    task, prepared = compact_search
    for index in range(6):
        scene, example = task.sample(0, "train", index), prepared.training_set("point").get(index)
        color, shape = scene.query.split()
        pieces = [prepared.chat.piece(token) for token in example.ids.tolist()]
        rows = [position + 1 for position, piece in enumerate(pieces) if '"color"' in piece]
        for item, row in zip(scene.route, rows, strict=True):
            shared = [
                color if item.color == color else pieces[row],
                f" {shape}" if item.shape == shape else pieces[row],
            ]
            assert list(map(prepared.chat.piece, example.targets[row].tolist())) == [pieces[row]] * 4 + shared


def test_colour_reaches_the_image_tokens_past_a_tower_that_sees_nothing(compact_search):
    _, prepared = compact_search
    model, family = load_weights(prepared.initial_model(), "auto"), prepared.chat.family
    for weight in model.model.vision_tower.parameters():
        torch.nn.init.zeros_(weight)
    images = [Image.new("RGB", (48, 48), "white") for _ in range(2)]
    images[1].paste("red", (16, 8, 24, 16))
    blank, marked = family.project(model, torch.cat(family.tower_features(model, images))).pooler_output
    assert ((blank - marked).abs().amax(1) > 1e-3).nonzero().tolist() == [[1 * 6 + 2]]


@pytest.mark.parametrize(("scenes", "has_shortcut"), [("free", True), ("no-shortcut", False)])
def test_only_the_papers_design_can_be_answered_without_reading_the_query(scenes, has_shortcut):
    task = load_task("search", scenes)
    examples = [task.sample(0, "train", index) for index in range(200)]
    guesses = [any(item.label in task.trained for item in example.objects) for example in examples]
    assert (guesses == [example.answer for example in examples]) == has_shortcut
    assert not {example.query for example in examples} & set(task.unseen)

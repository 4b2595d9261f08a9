"""`pointing.train`, `evaluate`, `score` and `load_run`, as a notebook uses them."""

import gc
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import TrainerCallback

import pointing
from pointing import Dataset, Point, Pointer, Reply, UserError
from pointing.images import ImageReader, decode_image
from tests.samples import dotted, run_recipe, weights

QUICK = {"max_steps": 2, "warmup_steps": 0, "global_batch_size": 8, "eval_limit": 2, "max_new_tokens": 2}


def test_the_example_script_trains_a_model_that_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_from_python.py"))
    table = names["results"].to_pandas().set_index("split")
    assert table.loc["val", "accuracy"] == names["run"].history().query("split == 'val'")["accuracy"].max() > 0.8


def test_keywords_give_the_run_that_flags_give(scenes, tmp_path, capsys):
    run = pointing.train(
        scenes, tmp_path / "python", config="tiny", modes="direct", weight_decay=0.5, use_cpu=True, **QUICK
    )
    assert capsys.readouterr().out == ""
    run_recipe(tmp_path / "flags", dataset=scenes.folder, modes="direct", weight_decay=0.5, **QUICK)
    flags = pointing.load_run(tmp_path / "flags")
    assert run.config | {"output_dir": None} == flags.config | {"output_dir": None}
    torch.testing.assert_close(weights(run.checkpoints["direct"]), weights(flags.checkpoints["direct"]), rtol=0, atol=0)


def test_callbacks_see_every_step_of_both_modes_even_with_parallel_modes(scenes, tmp_path, monkeypatch):
    class Recorder(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            seen.append((Path(args.output_dir).name, state.global_step))

    seen = []
    monkeypatch.setattr("pointing.training.parallel._usable_threads", lambda: 2)
    pointing.train(scenes, tmp_path, config="tiny", callbacks=[Recorder()], parallel_modes=True, use_cpu=True, **QUICK)
    assert seen == [("point", 1), ("point", 2), ("direct", 1), ("direct", 2)]
    with pytest.raises(UserError, match="a list of transformers' TrainerCallback"):
        pointing.train(scenes, tmp_path, callbacks=Recorder())


def test_a_run_loads_as_tables_and_displays(trained_run):
    run = pointing.load_run(trained_run)
    table, by_count, predictions = run.to_pandas(), run.results.to_pandas(by="count"), run.results.predictions()
    expected = predictions.groupby(["mode", "split"], sort=False)["correct"].mean()
    assert table.set_index(["mode", "split"])["accuracy"].to_dict() == expected.to_dict()
    assert table["f1"].isna().tolist() == [False, False, True, True]
    assert by_count["count"].tolist() == [1, 2, 3, 4] * 2
    assert "<td>test_ood</td>" in run._repr_html_()
    assert "test_ood" in repr(run.results)
    assert run.history().query("mode == 'point'")["loss"].count() == 250 // 20


def test_a_label_stays_text_in_a_notebook(trained_run):
    results = pointing.load_run(trained_run).results
    shown = replace(results, entries=[results.entries[0] | {"split": "<b>"}])._repr_html_()
    assert "&lt;b&gt;" in shown


def test_evaluate_takes_a_run_a_checkpoint_or_a_pointer_and_score_agrees(trained_run):
    run, data = pointing.load_run(trained_run), Dataset(trained_run / "data")
    expected = [entry for entry in run.results.entries if entry["split"] == "test_id"]
    assert pointing.evaluate(run, data, split="test_id").entries == expected
    assert pointing.evaluate(trained_run / "direct", data.folder, "test_id", batch_size=3).entries == expected[1:]
    pointer = Pointer(run)
    results = pointing.evaluate(pointer, data, ["test_id"])
    assert (results.entries, len(results.predictions())) == (expected[:1], 40)
    folder = results.folder
    del results
    gc.collect()
    assert not folder.exists()

    examples = list(data.examples("test_id"))
    replies = pointer.predict(example.image for example in examples)
    for given in (replies, [reply.text for reply in replies]):
        assert pointing.score(given, examples).metrics.items() <= expected[0].items()


def test_score_follows_the_radius_and_the_kind_of_reply():
    example = dotted("a", count=2)
    near, far = (Point(item.x + shift, item.y) for item, shift in zip(example.objects, (3, 8), strict=True))
    replies = [Reply("", "ok", 2, (near, far))]
    assert [pointing.score(replies, [example], radius=radius)["f1"] for radius in (2, None, 10)] == [0, 0.5, 1]
    direct = pointing.score([Reply("", "ok", 5)], [example])
    assert (direct["f1"], direct["mean_absolute_error"]) == (None, 3)
    assert pointing.score(["There are two."], [example], trace="plain").to_pandas()["accuracy"].tolist() == [1]


def test_arrays_give_the_replies_that_files_give(trained_run):
    pointer = Pointer(trained_run)
    files = [example.image for example in Dataset(trained_run / "data").examples("test_id", 3)]
    batch, expected = np.stack([np.asarray(decode_image(file)) for file in files]), pointer.predict(files)
    for arrays in (batch, list(batch), batch / 255, batch.astype(np.int64)):
        assert pointer.predict(arrays) == expected
    assert pointer.predict(batch[0]) == expected[:1]


@pytest.mark.parametrize(
    ("array", "pixel"),
    [
        (np.full((2, 3), 7, np.uint8), (7, 7, 7)),
        (np.full((2, 3, 1), 0.2, np.float32), (51, 51, 51)),
        (np.ones((2, 3), bool), (255, 255, 255)),
        (np.zeros((2, 3, 4), np.uint8), (255, 255, 255)),
    ],
)
def test_grey_and_transparent_arrays_become_rgb(array, pixel):
    image = ImageReader().read(array)
    assert (image.size, image.getpixel((0, 0))) == ((3, 2), pixel)


@pytest.mark.parametrize(
    ("images", "label", "message"),
    [
        (None, None, "not NoneType"),
        ([7], None, "not int"),
        ({"image": "a.png"}, None, "not dict"),
        (torch.zeros(3, 42, 42), None, "not Tensor"),
        (np.zeros((3, 42, 42), np.uint8), None, r"not \(3, 42, 42\)"),
        (np.full((42, 42, 3), 200.0), None, "floats from 0 to 1, not float64 from 200"),
        (np.full((42, 42), np.nan), None, "floats from 0 to 1"),
        (np.array([["a"]]), None, "integers from 0 to 255"),
        (np.zeros((42, 42), np.uint8), ["a", "b"], "a label must be a string"),
    ],
)
def test_predict_names_a_wrong_type(trained_run, images, label, message):
    with pytest.raises(UserError, match=message):
        Pointer(trained_run).predict(images, label)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: pointing.train(run / "data", "new", max_step=1), "did you mean max_steps"),
        (lambda run: pointing.train(run / "data", "new", max_steps="many"), "max_steps: Input should be"),
        (lambda run: pointing.train(7, "new"), "a dataset must be a folder"),
        (lambda run: pointing.train(output_dir="new"), "give --dataset"),
        (lambda run: pointing.evaluate(None, run / "data"), "a model must be"),
        (lambda run: pointing.evaluate(run, run / "data", splits="test_id"), "did you mean split"),
        (lambda run: pointing.evaluate(run, run / "data", radius=-1), "above 0"),
        (lambda run: pointing.evaluate(Pointer(run), run / "data", dtype="bfloat16"), "existing Pointer"),
        (lambda run: pointing.score(["[1]"], [dotted("a"), dotted("b")]), "got 1 for 2"),
        (lambda run: pointing.score([dotted("a")], ["[1]"]), "a list of Example, not of str"),
        (lambda run: pointing.load_run(run / "data"), "is not a run"),
        (lambda run: pointing.load_run(run).to_pandas(by="split"), "by count, label, and not by 'split'"),
    ],
)
def test_a_mistake_raises_user_error_and_writes_nothing(call, message, trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        call(trained_run)
    assert list(tmp_path.iterdir()) == []

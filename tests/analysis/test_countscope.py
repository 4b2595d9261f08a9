"""CountScope against plain forward passes of the stock models, and against values worked out by hand."""

import json
import math

import numpy as np
import pytest
import torch

from analysis.countscope import (
    CountScope,
    Patch,
    Wording,
    causal_influence,
    indirect_effect,
    kl_divergence,
    logit_difference,
    run_experiments,
)
from analysis.countscope.experiments import EXPERIMENTS
from analysis.countscope.experiments.interventions import (
    _add_count_vector,
    continued_count,
    maximum_count,
    patch_last_items,
)
from analysis.countscope.experiments.representations import cross_kind_cosines
from analysis.countscope.experiments.trials import Trials
from analysis.countscope.numerals import Numerals
from pointing import Pointer, UserError
from pointing.images import decode_image
from pointing.models import FAMILIES
from pointing.models.loading import load_weights
from tests.analysis.figure_checks import assert_figures_match_files
from tests.samples import command, refusal, run_recipe
from tests.tiny_models import save_tiny_model

SHORT = Wording(
    question_first="{label}? {list}", question_last="{list} {label}?", instruction="", lead="It is", copies=1
)


@pytest.fixture(scope="module")
def scope_of(tmp_path_factory):
    def make(family):
        folder = save_tiny_model(family, tmp_path_factory.mktemp("model") / family)
        return CountScope(Pointer(folder, device="cpu", max_pixels=70_000), SHORT)

    return make


@pytest.fixture(scope="module", params=FAMILIES)
def scope(request, scope_of):
    return scope_of(request.param)


@pytest.fixture(scope="module")
def llama(scope_of):
    return scope_of("llama")


def stimuli_of(scope):
    return [scope.lists, scope.images] if scope.pointer.chat.family.sees_images else [scope.lists]


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-9)


def test_a_count_is_as_likely_as_its_spellings_in_the_stock_model(scope, monkeypatch):
    monkeypatch.setattr("analysis.countscope.numerals.MIN_PREFIX_PROBABILITY", 0)
    family, model = scope.pointer.chat.family, load_weights(scope.pointer.model, "float32")
    digits = [token for piece, token in family.tokenizer.get_vocab().items() if piece[0] in "0123456789"]

    def stock(context, text):
        number = family.tokenizer.encode(text, add_special_tokens=False)
        inputs = {"input_ids": torch.tensor([[*context.ids, *number]])}
        if context.scene:
            inputs |= family.image_inputs([decode_image(context.scene.image)]) | family.token_inputs(
                inputs["input_ids"]
            )
        size = context.scene and context.scene.size
        positions = torch.tensor(family.positions(inputs["input_ids"][0].numpy(), size)).unsqueeze(-2)
        with torch.no_grad():
            steps = model(**inputs, position_ids=positions).logits[0, -len(number) - 1 :].softmax(-1)
        return (steps[range(len(number)), number].prod() * (1 - steps[-1, digits].sum())).item()

    for stimuli in stimuli_of(scope):
        contexts = [stimuli.context([0, 0, 0, 0], "last"), stimuli.context([6], "first")]
        for context, ours in zip(contexts, scope.counts(contexts), strict=True):
            close(ours[[1, 12]], [stock(context, f" {count}") + stock(context, f"{count}") for count in (1, 12)])


def test_one_is_not_credited_with_twelve(llama):
    chat = llama.pointer.chat
    one, two, stop = chat.family.tokenizer.convert_tokens_to_ids(["1", "2", "."])

    def after(**chances):
        row = torch.zeros(1, len(chat.family.tokenizer))
        row[0, [one, two, stop]] = torch.tensor([chances.get(name, 0.0) for name in ("one", "two", "stop")])
        return row

    following = {(one,): after(two=0.75, stop=0.25), (two,): after(stop=1), (one, two): after(one=0.5, stop=0.5)}
    counts = Numerals(chat, lambda count: [str(count)]).probabilities(
        after(one=0.8, two=0.2), lambda prefixes: torch.stack([following[prefix] for prefix in prefixes], dim=1)
    )
    assert {count: round(p, 6) for count, p in enumerate(counts[0].tolist()) if p} == {1: 0.2, 2: 0.2, 12: 0.3}


def test_patching_everything_gives_the_source_and_patching_with_itself_nothing(scope):
    for stimuli in stimuli_of(scope):
        # "apple" and "peach" are equally long.
        source, target = stimuli.context([0, 0, 0]), stimuli.context([2, 2, 2])
        everywhere = range(len(target.ids))
        as_source = target.patched(Patch(everywhere, scope.states(source)))
        close(scope.states(as_source), scope.states(source))
        same = [
            target.patched(Patch(target.content, scope.states(target, target.content)), online=online)
            for online in (1, 0)
        ]
        before, wanted, *unchanged, after = scope.counts([target, source, *same, as_source])
        assert not np.allclose(before, wanted, rtol=1e-2, atol=0)
        close(unchanged, [before, before])
        close(after, wanted)


def test_offline_keeps_the_rest_of_the_message_and_online_computes_it_anew(llama):
    context = llama.lists.context([0, 1, 2], "last")
    patch, clean = Patch(context.items[0], 0.0), llama.states(context)
    online, offline = (llama.states(context.patched(patch, online=is_online)) for is_online in (True, False))
    first, later = context.items[0][0], [*context.items[1], *context.question[-2:]]
    for states in (online, offline):
        assert not states[:, list(context.items[0])].any()
        torch.testing.assert_close(states[:, :first], clean[:, :first])
    torch.testing.assert_close(offline[:, later], clean[:, later])
    assert ((online - clean)[1:, later].abs().amax(-1) > 1e-3).all()
    answers = torch.stack([states[-1, -1] for states in (clean, online, offline)])
    assert torch.pdist(answers).min() > 1e-3


def test_a_vector_is_added_in_its_layers_only(llama):
    context, step = llama.lists.context([0, 0]), torch.ones(3, 1, 64)
    positions = context.items[-1][-1:]
    change = llama.states(
        context.patched(Patch(positions, step, layers=(0.5, 0.5), adds=True)), positions
    ) - llama.states(context, positions)
    torch.testing.assert_close(change[:2], torch.stack([0 * step[0], step[0]]))
    with pytest.raises(UserError, match="fractions of the depth"):
        Patch(positions, step, layers=(21, 26))


def test_decoding_a_placeholder_into_itself_is_its_own_answer(scope):
    blank = scope.lists.placeholder
    close(scope.decode([(blank, blank.items[0])]), scope.counts([blank]))
    thrice = CountScope(scope.pointer, SHORT.model_copy(update={"copies": 3}))
    long = thrice.lists.placeholder.with_item_length(15)
    by_hand = long.patched(Patch(long.items[0], scope.states(blank, blank.items[0]).repeat(1, 3, 1)))
    close(thrice.decode([(blank, blank.items[0])]), thrice.counts([by_hand]))
    assert len(blank.with_item_length(9).ids) == len(blank.ids) + 9 - len("thing")


def test_positions_hold_the_items_separators_and_question(scope):
    def text(context, positions):
        return scope.pointer.chat.family.tokenizer.decode([context.ids[position] for position in positions])

    context = scope.lists.context([6, 3, 6], "last", asked=6)
    assert [text(context, item) for item in context.items] == ["coconut", "fig", "coconut"]
    assert [text(context, separator) for separator in context.separators] == [",", ","]
    assert (text(context, context.content), context.count) == ("coconut, fig, coconut", 2)
    assert text(context, context.question).strip() == "coconuts?"
    assert text(context, range(len(context.ids))).endswith("It is")


def test_objects_have_their_own_tokens_and_the_task_can_come_first(scope_of):
    scope = scope_of("qwen2_vl")
    first, last = (scope.images.context([0, 1, 1], place, **scope.images.grid(3)) for place in ("first", "last"))
    cells = [3 * (obj.y // 28) + obj.x // 28 for obj in last.scene.objects]
    assert (len(last.content), cells) == (9, sorted(cells))
    assert list(last.items) == [(last.content[int(format_number)],) for format_number in cells]
    assert [obj.shape for obj in last.scene.objects] == ["circle", "triangle", "triangle"]
    before = [scope.pointer.chat.decode(context.ids[: context.content[0]]) for context in (first, last)]
    assert ["count the objects" in text for text in before] == [True, False]
    full = scope.images.context([0] * 9, **scope.images.grid(3))
    assert [len(scope.images.item_with_neighbours(full, item)) for item in (0, 1, 4)] == [4, 6, 9]


def test_the_last_items_and_the_separators_between_them_are_moved(llama):
    source, target = llama.lists.context([3] * 5), llama.lists.context([3] * 4)
    for start, parts in ((0, "both"), (2, "elements"), (2, "separators")):
        wanted = {"elements": [*zip(source.items[3:], target.items[start : start + 2], strict=True)]}
        wanted["separators"] = [(source.separators[3], target.separators[start])]
        wanted["both"] = wanted["elements"] + wanted["separators"]
        patches = patch_last_items(llama, source, target, 2, start, parts).patches
        assert [patch.positions for patch in patches] == [places for _, places in wanted[parts]]
        for patch, (source_tokens, _) in zip(patches, wanted[parts], strict=True):
            assert torch.equal(patch.values, llama.states(source, source_tokens))


def test_additivity_shifts_every_layer_of_its_window_by_one_step(llama):
    target, means = llama.lists.context([3] * 2), torch.arange(9.0).expand(3, 64, 9).transpose(1, 2)
    trials = Trials(llama, llama.lists, 1, 1, (0.5, 1), (), (), 0)
    change = llama.states(_add_count_vector(trials, target, means, 3), target.items[-1]) - llama.states(
        target, target.items[-1]
    )
    torch.testing.assert_close(change, torch.tensor([0.0, 3, 3]).view(3, 1, 1).expand_as(change), atol=1e-4, rtol=0)


def test_expected_answers_are_those_of_tables_12_and_16():
    targets = range(2, 10)
    assert [continued_count(2, target, 1) for target in targets] == [3, 4, 5, 6, 7, 8, 9, 10]
    assert [continued_count(9, target, 3) for target in targets] == [8, 9, 10, 11, 12, 13, 14, 15]
    assert [maximum_count(4, target, 1) for target in targets] == [4, 4, 4, 4, 5, 6, 7, 8]
    assert [maximum_count(3, target, 3) for target in targets] == [3, 3, 3, 3, 3, 4, 5, 6]


def test_metrics_equal_hand_worked_values():
    target, patched, source = np.array([[[0.1, 0.8]], [[0.6, 0.2]], [[0.3, 0.4]]])
    assert causal_influence(target, patched, [0], [1]) == pytest.approx([(0.5 + 0.6) / 2])
    assert indirect_effect(target, patched, [0], [1]) == pytest.approx([(0.5 / 0.1 + 0.6 / 0.2) / 2])
    assert logit_difference(patched, [0], [1]) == pytest.approx([math.log(3)])
    assert kl_divergence(patched, source) == pytest.approx([0.4 * math.log(2) + 0.2 * math.log(2 / 3)])
    vectors = torch.tensor([[[1.0, 0], [0, 2]], [[3, 0], [1, 1]]])
    np.testing.assert_allclose(cross_kind_cosines(vectors), [[1, 0.5**1.5], [0.5**1.5, 0.5**0.5]], rtol=1e-6)


class Counter(CountScope):
    """A planted mechanism in place of a model: each item holds one more than the last, and the largest is said."""

    def states(self, context, positions=None):
        latent, count = torch.zeros(3, len(context.ids), 1), 0
        for item in context.items:
            latent[:, list(item)] = count + 1
            for patch in context.patches:
                if tuple(patch.positions) == item:
                    patch.apply(latent[2], 2, 2)
            count = latent[2, item[-1]].item()
        return latent[2].expand(3, -1, -1)[:, list(positions or range(len(context.ids)))]

    def counts(self, contexts):
        return np.eye(21)[[int(self.states(context).max()) for context in contexts]]


def test_the_experiments_find_a_planted_counter(llama, monkeypatch):
    monkeypatch.setattr("analysis.countscope.experiments.CountScope", Counter)
    names = ["total", "per-item", "continued", "maximum", "additivity", "types"]
    found = run_experiments(llama.pointer, experiments=names, wording=SHORT, samples=1, pairs=5)["experiments"]
    alone = [record for record in found["total"] if record["moved"] == "alone"]
    assert {(record["accuracy"], round(9 * record["shuffled_accuracy"], 6)) for record in alone} == {(1, 1)}
    assert all(record["counts"][record["position"]] == 1 for record in found["per-item"])
    for name in ("continued", "maximum"):
        assert {(record["patched"], record["ci"]) for record in found[name]} == {
            ("both", 1),
            ("elements", 1),
            ("separators", 0),
        }
    assert {record["p_next"] for record in found["continued"]} == {1, None}
    assert {record["ci"] for record in found["additivity"]} == {1}
    elsewhere = run_experiments(llama.pointer, experiments=["types"], wording=SHORT, carrier="separator")
    assert {record["p_all"] for record in elsewhere["experiments"]["types"]} == {0}
    assert {(record["p_all"], record["p_kind"], record["p_group"]) for record in found["types"]} == {(1, 0, 0)}


@pytest.mark.parametrize(("family", "other"), [("qwen2", "image"), ("qwen2_vl", "text")])
def test_the_command_runs_every_experiment_that_suits(family, other, tmp_path, capsys):
    save_tiny_model(family, tmp_path / "model")
    (tmp_path / "small.yaml").write_text(f"samples: 1\npairs: 2\ngrids: 3, 4\nwording: {SHORT.model_dump_json()}")
    words = ["--config", tmp_path / "small.yaml", "--max-pixels", 30_000, "--batch-size", 32]
    command("analyze", "countscope", tmp_path / "model", "--out", tmp_path / "out", *words)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert set(results["experiments"]) == {
        name for name, experiment in EXPERIMENTS.items() if experiment.modality != other
    } - {"trace"}
    if other == "image":
        assert_figures_match_files(tmp_path / "out", results)
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.index("With nothing patched") < page.index("too few") < page.index("<img")
    assert "With nothing patched" in capsys.readouterr().out


def test_a_pointing_model_has_its_trace_read(trained_run, tmp_path):
    command("analyze", "countscope", trained_run, "--out", tmp_path / "out", "--limit", 30)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (list(results["experiments"]), results["plain"][0]["n"]) == (["trace"], 30)
    lines = [(record["part"], record["position"]) for record in results["experiments"]["trace"]]
    assert lines == [(part, position) for part in ("whole point", "coordinates") for position in (1, 2)]
    assert all(sum(record["counts"]) > 0.9 for record in results["experiments"]["trace"])


def test_mistakes_are_named(llama, tmp_path, capsys):
    def refused(*words, name="countscope"):
        return refusal(capsys, command, "analyze", name, llama.pointer.model, "--out", tmp_path / "out", *words)

    assert "choose from accuracy" in refused("--experiments", "per_itme")
    assert "needs the modality image" in refused("--experiments", "Background")
    assert "only the experiment trace" in refused("--limit", 5)
    assert "only countscope" in refused("--experiments", "total", name="rsa")
    assert "cannot see an image" in refused(name="rsa")
    (tmp_path / "few.yaml").write_text("wording: {items: [a, b]}")
    assert "at least 9" in refused("--config", tmp_path / "few.yaml")
    with pytest.raises(UserError, match="no position 999"):
        llama.lists.placeholder.patched(Patch([999], 0.0))


@pytest.mark.slow
def test_the_total_is_read_from_a_model_that_counts(tmp_path):
    run_recipe(tmp_path / "run", "list_count")
    results = run_experiments(Pointer(tmp_path / "run" / "direct"), experiments=["total"])
    assert np.mean([record["accuracy"] for record in results["plain"]]) >= 0.95
    ends = [record for record in results["experiments"]["total"] if record["moved"] == "with its neighbours"]
    assert all(record["accuracy"] > 3 * record["shuffled_accuracy"] for record in ends)

"""The binding analyses, checked against answers that are known in advance."""

import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from transformers import DynamicCache

import analysis
from analysis.binding.centroids import attention_centroid
from analysis.binding.interference import summarise
from analysis.binding.points import generate_traces, image_attention, predicted_points, transplant_attention
from analysis.binding.rsa import compare_with_models, cosine_similarity_matrix
from analysis.binding.search_heads import mediation_scores, significance
from analysis.binding.search_order import classify_outcome
from analysis.registry import ANALYSES
from analysis.transcripts import Transcript, forward_pass, object_token_weights
from pointing import Point, Pointer, SceneObject, Trace, UserError
from pointing.models.family import grid_boxes
from pointing.traces import TRACE_FORMATS
from pointing.traces.reply import parse_reply
from tests.planted import HEAD, LAYER, planted_pointer, planted_scene
from tests.samples import dotted
from tests.tiny_models import SEEING, save_tiny_model

SCENES = [planted_scene(index) for index in range(24)]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_pointer(tmp_path_factory.mktemp("planted"))


def test_a_centroid_keeps_only_what_is_near_the_peak():
    maps = np.array([[1.0, 0.95, 0.89, 0, 0, 0], [0] * 6])
    centroid = attention_centroid(maps, grid_boxes((0, 0, 30, 40), 2, 3))
    assert centroid == pytest.approx(np.array([[(5 + 0.95 * 15) / 1.95, 10], [15, 20]]))


def test_the_planted_head_looks_exactly_where_the_model_points(planted):
    results = analysis.centroids(planted, SCENES)
    [exact] = [head for head in results["heads"] if head["rmse"] < 10]
    assert (exact["layer"], exact["head"], exact["rmse"]) == (LAYER, HEAD, pytest.approx(0, abs=1e-6))
    places = [[(2.5 * obj.x, 2.5 * obj.y) for obj in scene.objects] for scene in SCENES]
    squares = [np.subtract(a, b) ** 2 for points in places for a, b in itertools.permutations(points, 2)]
    assert exact["shuffled_rmse"] == pytest.approx(np.sqrt(np.sum(squares) / len(squares)))
    assert (results["best_layer"], results["points"]) == (LAYER, 120)


def test_figures_are_returned_for_notebooks_and_mismatched_input_is_refused(planted):
    results = analysis.centroids(planted, SCENES[:2])
    figures = analysis.figures_for("centroids", results, SCENES)
    assert list(figures) == ["strip", "attention", "rmse"]
    assert (figures["strip"].format, figures["attention"].n_frames) == ("PNG", 10)
    assert isinstance(figures["rmse"], Figure)
    assert figures["rmse"].axes[0].lines[0].get_ydata().tolist() == [layer["rmse"] for layer in results["layers"]]
    assert Image.open(io.BytesIO(figures["rmse"]._repr_png_())).format == "PNG"

    for name in ANALYSES.keys() - {"centroids"}:
        with pytest.raises(UserError, match=f"not results of the analysis {name}"):
            analysis.figures_for(name, results, SCENES)
    with pytest.raises(UserError, match="unknown analysis"):
        analysis.figures_for("centroid", results, SCENES)
    with pytest.raises(UserError, match="not a list"):
        analysis.figures_for("centroids", SCENES, results)
    with pytest.raises(UserError, match="no image with the id '0'"):
        analysis.figures_for("centroids", results, SCENES[1:])


def test_the_planted_head_is_found_and_ablation_confirms_it(planted):
    results = analysis.search_heads(planted, SCENES, top_k=1, random_sets=2)
    assert [(head["layer"], head["head"]) for head in results["heads"] if head["significant"]] == [(LAYER, HEAD)]
    assert [layer["significant"] for layer in results["layers"]] == [False, True, False]
    # The head writes 0.8 beside a token's 1, the norm scales both by sqrt(128 / 1.64), and two logits change places.
    assert results["layers"][LAYER]["mediation"] == pytest.approx(2 * 0.8 * (128 / 1.64) ** 0.5, rel=0.01)
    assert [(entry["ablated"], entry["f1"]) for entry in results["ablation"]] == [
        *[("none", 1), ("top", 0), ("random", 1), ("random", 1)]
    ]


def test_a_point_given_its_own_attention_has_no_mediation(trained_run):
    pointer = Pointer(trained_run / "point")
    transcript, (a, b) = generate_traces(pointer, analysis.scenes_for("centroids", pointer, 20), min_points=2)[0]
    attention = image_attention(transcript, a.coordinate_tokens + b.coordinate_tokens, cache := DynamicCache())
    assert np.abs(mediation_scores(transcript, a, b, attention, cache, "donor")).max() > 0.1
    self_patched = attention | {
        token_b: attention[token_a] for token_a, token_b in zip(a.tokens[1:], b.tokens[1:], strict=True)
    }
    assert np.abs(mediation_scores(transcript, a, b, self_patched, cache, "donor")).max() < 1e-3


def test_a_model_with_no_memory_always_follows_the_donor(planted):
    later, earlier, swap = analysis.search_order(planted, SCENES[:4], pairs=3)["interventions"]
    # Of the pairs (0, 2), (0, 3) and (1, 3), only the first leaves a trace that is long enough for a swap.
    assert [(entry["n"], entry["outcomes"]["follows the donor"]) for entry in (later, earlier, swap)] == [
        (12, 12),
        (12, 12),
        (4, 4),
    ]
    assert swap["shown"]["order"] == [2, 3, 0, 1, 2, 3, 4]
    untouched = analysis.search_order(planted, SCENES[:2], layers=(0, 2))["interventions"]
    assert [(entry["n"], entry["outcomes"]["unchanged"]) for entry in untouched] == [(4, 4), (4, 4), (0, 0)]
    forced = analysis.search_order(planted, SCENES[:2], layers=(0, 2), force=True)["interventions"]
    assert [entry["outcomes"]["follows the donor"] for entry in forced[:2]] == [4, 4]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([0, 1, 2, 0, 1], "follows the donor"),
        ([0, 1, 2, 0, 3], "returns"),
        ([0, 1, 2, 0, 4], "skips"),
        ([0, 1, 2, 0], "stops"),
        ([0, 1, 2, 0, None], "goes elsewhere"),
        ([0, 1, 2, 3, 4], "unchanged"),
        ([0, 1, 2, None, 4], "misses the donor"),
        ([], "no trace"),
    ],
)
def test_outcomes(order, expected):
    assert classify_outcome(order, slot=3, donor=0, displaced=3) == expected


@pytest.mark.parametrize(
    ("weights", "share", "expected"),
    [
        ([0.6, 0.1, 0.1, 0.2], "donor", [0.15, 0, 0.8, 0.05]),
        ([0.6, 0.1, 0.1, 0.2], "own", [0.6, 0, 0.2, 0.2]),
        ([0, 0.5, 0.5, 0], "donor", [0, 0, 1, 0]),
    ],
)
def test_a_transplant_still_sums_to_one(weights, share, expected):
    moved = transplant_attention(torch.tensor(weights), torch.tensor([0.0, 0.8]), torch.tensor([1, 2]), share)
    assert moved.tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("trace", [name for name, style in TRACE_FORMATS.items() if style.has_points])
def test_coordinate_tokens_are_found_in_every_format_even_when_the_index_looks_alike(pretrained, trace):
    pointer, example = Pointer(pretrained, trace=trace), dotted("a", (1008, 1008))
    canvas = pointer.chat.canvas(example.size)
    x_scale, y_scale = canvas.scale(pointer.format.frame)
    points = (Point(1 / x_scale, 1 / y_scale, "star", "red"), Point(2 / x_scale, 12 / y_scale, "star", "red"))
    text = pointer.format.render(Trace(points, 2), canvas)
    tokens = tuple(pointer.chat.answer_ids(" " + text)[:-1].tolist())
    transcript = Transcript(
        pointer, example, "", replace(parse_reply(text, False, pointer.format, canvas), tokens=tokens)
    )
    predicted = predicted_points(transcript)
    assert [
        [float(pointer.chat.decode(transcript.ids[positions])) for positions in (point.x_tokens, point.y_tokens)]
        for point in predicted
    ] == [
        [1, 1],
        [2, 12],
    ]
    assert all(
        len(point.x_tokens) == len(point.y_tokens) and (point.x_tokens > point.y_tokens) == pointer.format.y_first
        for point in predicted[:1]
    )


@pytest.mark.parametrize("family", SEEING)
def test_batched_mediation_equals_a_whole_pass_with_one_patch_in_every_family(family, tmp_path):
    pointer = Pointer(save_tiny_model(family, tmp_path), trace="numbered", prompt="Point.", max_pixels=40_000)
    example, text = dotted("a"), "1:(25.0, 10.0), 2:(27.5, 80.0). [2]"
    reply = parse_reply(text, False, pointer.format, pointer.chat.canvas(example.size))
    transcript = Transcript(
        pointer, example, "Point.", replace(reply, tokens=tuple(pointer.chat.answer_ids(text)[:-1]))
    )
    a, b = predicted_points(transcript)
    attention = image_attention(transcript, a.coordinate_tokens + b.coordinate_tokens, cache := DynamicCache())
    # The points first differ in the second digit of x, so two queries are patched.
    donors = {token_a - 1: attention[token_b][1] for token_a, token_b in zip(a.x_tokens[:2], b.x_tokens, strict=False)}

    def patch(weights, rows):
        return transplant_attention(weights, torch.stack(list(donors.values())), transcript.image_tokens, "donor")

    def preference(layers):
        with analysis.Tap(pointer) as tap:
            tap.edit("attention", patch, layers, [list(donors)])
            logits = pointer.network.lm_head(forward_pass([transcript])[0, a.x_tokens[0]].clone())
        return (logits[transcript.ids[b.x_tokens[1]]] - logits[transcript.ids[a.x_tokens[1]]]).item()

    expected = preference([1]) - preference([])
    assert abs(expected) > 0.01
    assert mediation_scores(transcript, a, b, attention, cache, "donor")[1, -1] == pytest.approx(expected, abs=2e-3)


def test_significance_is_a_one_sided_t_test():
    # t = 2 / (1 / sqrt(3)) on two degrees of freedom.
    assert significance(np.array([1.0, 2, 3]), 0.05)["p_value"] == pytest.approx(0.0371, abs=1e-4)
    assert [
        significance(np.array([1.0, 2, 3]) * sign, level)["significant"]
        for sign, level in [(1, 0.05), (1, 0.025), (-1, 0.05)]
    ] == [True, False, False]


def test_compositional_and_conjunctive_codes_are_told_apart():
    rng, kinds = np.random.default_rng(0), list(itertools.product("rgbpyk", "LTHEFG"))
    vectors = {name: rng.normal(size=200) for name in [*"rgbpykLTHEFG", *kinds]}
    codes = {
        "compositional": np.array([vectors[color] + vectors[shape] for color, shape in kinds]),
        "conjunctive": np.array([vectors[kind] for kind in kinds]),
    }
    for name, other in itertools.permutations(codes):
        halves = 5 + codes[name] + 0.3 * rng.normal(size=(2, 36, 200))
        fit = compare_with_models(cosine_similarity_matrix(*halves), kinds)
        assert fit[name] > 0.9 > 0.75 > fit[other]
    noise = compare_with_models(cosine_similarity_matrix(*rng.normal(size=(2, 36, 200))), kinds)
    assert abs(noise["compositional"]) < 0.15 > abs(noise["conjunctive"])


def test_an_object_is_made_of_the_tokens_under_it(pretrained):
    example = replace(dotted("a", (112, 56)), objects=(SceneObject(35, 42, box=(21, 35, 49, 49)),))
    shares = object_token_weights(Transcript.from_example(Pointer(pretrained), example))
    assert shares.tolist() == [[0, 0, 0, 0, 0.25, 0.75, 0, 0]]


def test_salience_is_not_taken_for_interference():
    rng = np.random.default_rng(0)
    salient = np.array([np.nan, 1.5, 1.5, 0.5]) + 0.01 * rng.normal(size=(30, 2, 4))
    assert summarise(salient)["excess"] == pytest.approx(0, abs=0.01)
    salient[:, 0, 1] += 0.4
    drawn = summarise(salient)
    assert (drawn["excess"], drawn["attention"]["target"]) == (pytest.approx(0.2, abs=0.01), None)
    assert drawn["p_value"] < 1e-6

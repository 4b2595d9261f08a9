import math
import time

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from pointing import UserError
from pointing.prompts import check_prompt, fill_prompt
from pointing.traces import Canvas, Point, Trace, trace_format

NAMES = ["gemini", "molmo2", "qwen2.5-vl", "qwen3-vl"]
SQUARE = Canvas((1000, 1000))
PIECES = [
    *("<points", ' coords="', ' alt="', '"', ">", "/>", "</points>", "<", "&lt;", "&", "There are none."),
    *("[", "]", "{", "}", '"point_2d"', '"label"', ": ", ", ", "```", "\\", "NaN", "1e999", "1", " 020", " ", "\n"),
    *('<points coords="1 1 500 500">', '{"point_2d": [1, 2]}', ' x1="1" y1="2"'),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)
sizes = st.tuples(st.integers(1, 8000), st.integers(1, 8000))


@st.composite
def traces(draw, fewest=0):
    canvas = Canvas(draw(sizes), draw(st.none() | sizes))
    places = st.builds(Point, st.floats(0, canvas.size[0]), st.floats(0, canvas.size[1]))
    points = draw(st.lists(places, min_size=fewest, max_size=12))
    return Trace(tuple(points), len(points), draw(texts)), canvas


@pytest.mark.parametrize("name", NAMES)
@seed(0)
@given(traces())
def test_parsing_undoes_rendering_whatever_the_label(name, drawn):
    (trace, canvas), form = drawn, trace_format(name)
    text = form.render(trace, canvas)
    parsed = form.parse(text, canvas)
    assert parsed.answer == len(parsed.points) == len(trace.points)
    assert parsed.label == trace.label or not trace.points
    units = (canvas.resized or canvas.size) if name == "qwen2.5-vl" else (1000, 1000)
    for said, meant in zip(parsed.points, trace.points, strict=True):
        assert abs(said.x - meant.x) <= 0.501 * canvas.size[0] / units[0]
        assert abs(said.y - meant.y) <= 0.501 * canvas.size[1] / units[1]
        alone = '<points coords="1 {}"/>' if name == "molmo2" else "[{}]"
        assert form.parse(alone.format(text[slice(*said.span)]), canvas).points == (said,)
    assert form.render(parsed, canvas) == text


@pytest.mark.parametrize("name", NAMES)
@seed(0)
@given(traces(fewest=1), st.floats(0, 1, exclude_max=True))
def test_a_trace_cut_anywhere_is_malformed(name, drawn, share):
    (trace, canvas), form = drawn, trace_format(name)
    text = form.render(trace, canvas)
    assert form.parse(text[: int(share * len(text))], canvas) is None


@pytest.mark.parametrize("name", NAMES)
@seed(0)
@given(traces(), texts, st.integers(0, 200))
def test_damaged_text_gives_finite_points_or_nothing(name, drawn, noise, at):
    (trace, canvas), form = drawn, trace_format(name)
    text = form.render(trace, canvas)
    for damaged in (noise, text[:at] + noise + text[at:]):
        if parsed := form.parse(damaged, canvas):
            assert parsed.answer == len(parsed.points)
            assert all(math.isfinite(point.x + point.y) for point in parsed.points)


@pytest.mark.parametrize(
    ("name", "text", "empty"),
    [
        ("molmo2", '<points coords="1 1 125 080 2 1000 500">a &lt;b&gt; "c"</points>', "There are none."),
        ("qwen2.5-vl", '[{"point_2d": [49, 22], "label": L}, {"point_2d": [392, 140], "label": L}]', "[]"),
        ("qwen3-vl", '[{"point_2d": [125, 80], "label": L}, {"point_2d": [1000, 500], "label": L}]', "[]"),
    ],
)
def test_each_format_writes_its_own_frame(name, text, empty):
    form, canvas = trace_format(name), Canvas((800, 500), resized=(392, 280))
    trace = Trace((Point(100, 40), Point(800, 250)), 2, 'a <b> "c"')
    assert form.render(trace, canvas) == text.replace("L", r'"a <b> \"c\""')
    assert form.render(Trace((), 0), canvas) == empty


@pytest.mark.parametrize(
    ("name", "text", "places"),
    [
        ("molmo2", 'Counting the <points coords="1 1 073 160">boats</points> shows a total of 7.', [(73, 160)]),
        ("molmo2", '<points coords="1 1 010 020 2 030 040" alt="a > b">a < b</points>', [(10, 20), (30, 40)]),
        ("molmo2", '<points label="cats" coords="1 1 010 020"/>', [(10, 20)]),
        ("molmo2", '<points coords="1 1 1 2">a</points> and <points coords="1 1 3 4">b</points>', [(1, 2), (3, 4)]),
        ("molmo2", " There are none.\n", []),
        ("qwen3-vl", '```json\n[\n\t{"point_2d": [109, 26], "label": "cat"}\n]\n```', [(109, 26)]),
        ("qwen3-vl", 'I see [2]:\n[{"label": "]", "point_2d": [1, 2]}, {"point_2d": [3.5, 4]},]', [(1, 2), (3.5, 4)]),
        ("qwen3-vl", '{"point_2d": ["394", "105"], "label": "head", "pose": {"up": true}}', [(394, 105)]),
        ("qwen3-vl", "```json\n[]\n```", []),
        ("qwen2.5-vl", "There are none.", []),
    ],
)
def test_what_the_models_write_around_their_points_is_accepted(name, text, places):
    parsed = trace_format(name).parse(text, SQUARE)
    assert [(point.x, point.y) for point in parsed.points] == places
    assert parsed.answer == len(places)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("molmo2", "There are 3 cats."),
        ("molmo2", "There are none on the left, and two on the right."),
        ("molmo2", '<points coords="1 1 010 020 2 030">cats</points>'),
        ("molmo2", '<points coords="1 1 010 020\t2 2 030 040">in a second image</points>'),
        ("molmo2", '<points x1="23.0" y1="17.7" alt="cats">in percent</points>'),
        ("molmo2", '<points coords="1 1 1 2">a<points coords="1 1 3 4">b</points>'),
        ("qwen3-vl", "[3]"),
        ("qwen3-vl", '[{"bbox_2d": [1, 2, 3, 4]}]'),
        ("qwen3-vl", '[{"point_2d": [1, 2]}, 7]'),
        ("qwen3-vl", '[{"point_2d": [1, 2]}] [{"point_2d": [3, 4]}]'),
        *(("qwen3-vl", f'[{{"point_2d": [1, {y}]}}]') for y in ("NaN", "1e999", "true", "null", "-1", "2, 3", '"y"')),
    ],
)
def test_text_that_would_need_a_guess_is_malformed(name, text):
    assert trace_format(name).parse(text, SQUARE) is None


@pytest.mark.parametrize("name", ["molmo2", "qwen3-vl"])
def test_output_that_loops_is_refused_quickly(name):
    starts = ["", "[", '[{"point_2d": [', "<points", '<points coords="1', '<points coords="1 1 1 1">']
    loops = [" ", "[", "[ ", "9", " 1", "<", "<points", ' a="b"', '{"a":', '{"point_2d": [1, 2]}, ']
    began = time.process_time()
    for start in starts:
        for loop in loops:
            assert trace_format(name).parse(start + loop * (100_000 // len(loop)), SQUARE) is None
    assert time.process_time() - began < 5


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("answer", [True, 4])
def test_an_answer_that_is_not_the_number_of_points_is_refused(name, answer):
    with pytest.raises(UserError, match="use --trace numbered"):
        trace_format(name).render(Trace((Point(1, 1),), answer), SQUARE)


@pytest.mark.parametrize("name", NAMES)
def test_the_default_prompt_names_the_label(name):
    check_prompt(trace_format(name).prompt)
    assert "red cells" in fill_prompt(trace_format(name).prompt, "red cells")


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ('```xml\n<points x1="10" y1="20" x2="30.5" y2="40" alt="figs">figs</points>\n```', [(20, 40), (61, 80)]),
        ('<point x="10" y="20">a fig</point> and <points x1="1" y1="2"/>', [(20, 40), (2, 4)]),
        ('<points x1="10" y1="20" x2="30" alt="figs">figs</points>', None),
        ('<points x1="10" y2="20">figs</points>', None),
        ('<points x1="10" y1="20" x2="left" y2="40">figs</points>', None),
        ('<points x1="10" y1="20" x2="30" y2="4', None),
    ],
)
def test_qwens_xml_points_are_read_whole_or_not_at_all(text, points):
    trace = trace_format("qwen2.5-vl").parse(text, Canvas((200, 200), (100, 100)))
    assert (trace and [(point.x, point.y) for point in trace.points]) == points
    assert trace is None or trace.answer == len(points)


def test_points_in_a_models_thoughts_are_not_its_answer():
    text = '<think>Perhaps [{"point_2d": [9, 9]}].</think>\n[{"point_2d": [1, 2]}]'
    [point] = trace_format("qwen3-vl").parse(text, SQUARE).points
    assert (point.x, point.y, text[slice(*point.span)]) == (1, 2, '{"point_2d": [1, 2]}')


MOLMO = '<points x1="31.2" y1="25.0" x2="75.0" y2="58.3" alt="egg">egg</points>'
REPLIES = {
    "molmo": MOLMO,
    "gemini": '[{"point": [250, 312], "label": "egg"}, {"point": [583, 750], "label": "egg"}]',
    "qwen3-vl": '[{"point_2d": [312, 250], "label": "egg"}, {"point_2d": [750, 583], "label": "egg"}]',
    "molmo2": '<points coords="1 1 312 250 2 750 583">egg</points>',
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_models_reply_is_read_by_its_own_format_and_no_other(name):
    canvas = Canvas((2000, 1000))
    parsed = {other: trace_format(other).parse(f"Each point:\n```\n{REPLIES[name]}\n```", canvas) for other in REPLIES}
    trace = parsed.pop(name)
    assert [(point.x, point.y) for point in trace.points] == [pytest.approx((624, 250)), pytest.approx((1500, 583))]
    assert trace_format(name).render(trace, canvas) == REPLIES[name]
    assert set(parsed.values()) == {None}


def test_molmo_writes_one_point_without_a_number():
    form, trace = trace_format("molmo"), Trace((Point(100, 205),), 1, 'a "b"')
    text = '<point x="10.0" y="20.5" alt="a &quot;b&quot;">a &quot;b&quot;</point>'
    assert (form.render(trace, SQUARE), form.parse(text, SQUARE)) == (text, trace)
    assert form.parse(form.render(Trace((), 0), SQUARE), SQUARE) == Trace((), 0)
    assert trace_format("qwen2.5-vl").parse(text, SQUARE) is None

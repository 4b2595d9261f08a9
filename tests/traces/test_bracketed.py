from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointing import UserError
from pointing.traces import Canvas, Point, Trace, trace_format
from tests.samples import dotted

SQUARE = Canvas((1000, 1000))
NAMES = ["direct", "numbered", "unnumbered", "undescribed", "described"]
words = st.text(st.characters(exclude_characters='"'), min_size=1, max_size=20)


@st.composite
def traces(draw):
    width, height = draw(st.integers(1, 8000)), draw(st.integers(1, 8000))
    points = draw(st.lists(st.builds(Point, st.floats(0, width), st.floats(0, height), words, words), max_size=30))
    answer = draw(st.integers(0, 10_000) | st.booleans())
    return Trace(tuple(points), answer, first=draw(st.integers(1, 20))), Canvas((width, height))


@pytest.mark.parametrize("name", NAMES)
@given(traces())
def test_parsing_undoes_rendering(name, drawn):
    (trace, canvas), form = drawn, trace_format(name)
    text = form.render(trace, canvas)
    parsed = form.parse(text, canvas)
    assert (type(parsed.answer), parsed.answer) == (type(trace.answer), trace.answer)
    assert len(parsed.points) == (len(trace.points) if form.has_points else 0)
    for said, meant in zip(parsed.points, trace.points, strict=False):
        assert abs(said.x - meant.x) <= 0.000501 * canvas.size[0]
        assert abs(said.y - meant.y) <= 0.000501 * canvas.size[1]
        assert (said.shape, said.color) == ((meant.shape, meant.color) if form.describes else (None, None))
        assert form.parse(text[slice(*said.span)] + ". [1]", canvas).points == (said,)
    assert form.render(replace(parsed, first=trace.first) if name == "unnumbered" else parsed, canvas) == text


@pytest.mark.parametrize("name", NAMES)
@given(traces(), st.floats(0, 1, exclude_max=True))
def test_a_trace_cut_anywhere_is_malformed(name, drawn, share):
    trace, canvas = drawn
    text = trace_format(name).render(trace, canvas)
    assert trace_format(name).parse(text[: int(share * len(text))], canvas) is None


@pytest.mark.parametrize("name", NAMES)
@given(st.text('0123456789:(),. []xy="\n٣²-', max_size=60))
def test_noise_parses_only_if_it_ends_in_an_answer(name, text):
    parsed = trace_format(name).parse(text, SQUARE)
    assert parsed is None or str(parsed.answer) in text[text.rindex("[") :]


def test_the_forms_are_the_papers():
    points = (Point(383, 906, "right-arrow", "teal"), Point(410, 555, "cloud", "saddlebrown"))
    assert [trace_format(name).render(Trace(points, 2), SQUARE) for name in NAMES] == [
        "[2]",
        "1:(38.3, 90.6), 2:(41.0, 55.5). [2]",
        "(38.3, 90.6), (41.0, 55.5). [2]",
        'x1="38.3", y1="90.6", x2="41.0", y2="55.5". [2]',
        'x1="38.3", y1="90.6", "shape": "right-arrow", "color": "teal", '
        'x2="41.0", y2="55.5", "shape": "cloud", "color": "saddlebrown". [2]',
    ]


def test_percent_is_of_each_side():
    [point] = trace_format("numbered").parse(" 1: (25, 50.0) . [1]\n", Canvas((640, 480))).points
    assert (point.x, point.y) == (160, 240)


@pytest.mark.parametrize(
    "text", ["", "6", "[6] [7]", "[-1]", "[6.5]", "[٣]", "1:(1.0). [1]", "1:(1.0, 2.0), oops. [1]", f"[{'9' * 5000}]"]
)
def test_malformed_answers(text):
    assert trace_format("numbered").parse(text, SQUARE) is None


def test_points_are_spoken_by_x_and_then_y():
    places = [(point.x, point.y) for point in Trace.of(dotted("a", count=20)).points]
    assert len(places) == 20
    assert places == sorted(places)


def test_described_needs_features():
    with pytest.raises(UserError, match="--trace numbered"):
        trace_format("described").render(Trace((Point(1, 1),), 1), SQUARE)

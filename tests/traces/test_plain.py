import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointing.traces import Canvas, Trace, trace_format

PLAIN, CANVAS = trace_format("plain"), Canvas((100, 100))


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("3.", 3),
        ("There are Twenty-one cells.", 21),
        ("Sixteen", 16),
        ("I see no cells.", 0),
        ("No cells.", 0),
        ("About 1,200 T4 cells", 1200),
        ("Cell T4 has 2.5 parts, or 7", 7),
        ("No.", False),
        ("No, there are 3 cells.", 3),
        ("In this one, I see 5.", 5),
        ("Two hundred and five", None),
        ("Yes there is.", True),
        ("Yes, one.", True),
        ("Someone often bones.", None),
    ],
)
def test_the_first_whole_number_or_a_leading_verdict_is_the_answer(text, answer):
    trace = PLAIN.parse(text, CANVAS)
    assert repr(trace and trace.answer) == repr(answer)


@given(st.integers(0, 10**6) | st.booleans(), st.text())
def test_what_is_rendered_is_read_back_and_nothing_raises(answer, noise):
    PLAIN.parse(noise, CANVAS)
    assert repr(PLAIN.parse(PLAIN.render(Trace((), answer), CANVAS), CANVAS).answer) == repr(answer)

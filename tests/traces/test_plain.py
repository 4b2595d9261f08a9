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
        ("No there isn't.", False),
        ("No it is not", False),
        ("Image 1 shows 6 cells", 6),
        ("Figure 2 has four pears.", 4),
        ("1. a red cell\n2. a red cell\n3. a white cell\nTotal: 3", 3),
        ("1) apple 2) pear 3) plum, so there are 3 fruits", 3),
        ("**1.** left\n**2.** right\n\nThere are two.", 2),
        ("1. apple\n2. pear", None),
        ("3. They are all red.", 3),
        ("Row 1: 4\nRow 2: 5\n**Total:** 4 + 5 = 9", 9),
        ("I see 2 cats and 3 dogs, so 5 animals in total.", 5),
        ("With 2 on the left, the total number of cells is 7.", 7),
        ("Someone often bones.", None),
        ("In this picture 5 cats are asleep.", 5),
        ("There are 7 cells in total: I count 3 on the left and 4 on the right.", 7),
        ("There are 3 red and 2 blue, so there are 5 cells.", 5),
        ("3 x 4 = 12", 12),
        ("There are 3 on the left. $\\boxed{7}$", 7),
        ("<think>The total is 4. No, it is not.</think>\n\n6", 6),
        ("1. (10, 20)\n2. (30, 40)\n3. (50, 60)\nThere are 3 cells.", 3),
        ("Cell 1: left\nCell 2: right\nThere are 2 cells.", 2),
        ("Let's see: 1, 2, 3, 4. There are 4 cells.", 4),
        ("There are six cells in the 2 dishes.", 6),
        ("The 100 x 100 image is 50% red, with 8 cells.", 8),
        ("The one on the left is a cat, and I see three.", 3),
        ("Row A has 4, and row B has 5. Total cells: 9", 9),
        ("3 cats. Total area: 400", 3),
        ('{"left": 2, "total": 5}', 5),
        ("Yes, there is a red circle at (30, 40).", True),
        ("The answer is no.", False),
        ("There isn't one.", 0),
        ("No idea.", None),
        ("There is no image attached.", None),
    ],
)
def test_a_total_the_first_whole_number_or_a_leading_verdict_is_the_answer(text, answer):
    trace = PLAIN.parse(text, CANVAS)
    assert repr(trace and trace.answer) == repr(answer)


@pytest.mark.parametrize("name", ["plain", "padded", "verified"])
@given(st.integers(0, 10**6) | st.booleans(), st.text())
def test_what_is_rendered_is_read_back_and_nothing_raises(name, answer, noise):
    style = trace_format(name)
    style.parse(noise, CANVAS)
    assert repr(style.parse(style.render(Trace((), answer), CANVAS), CANVAS).answer) == repr(answer)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("FINAL_ANSWER: 3\nWait. FINAL_ANSWER: four", 4),
        ("FINAL_ANSWER: 3 + 4 = 7", 7),
        ("**FINAL_ANSWER:** 1,200", 1200),
        ("FINAL_ANSWER: \\boxed{7}", 7),
        ('FINAL_ANSWER: "True"', True),
        ("FINAL_ANSWER: 2.5", None),
    ],
)
def test_the_last_final_answer_is_read_however_it_is_written(text, answer):
    trace = trace_format("verified").parse(text, CANVAS)
    assert repr(trace and trace.answer) == repr(answer)

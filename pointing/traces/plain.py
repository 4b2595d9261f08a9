"""Trace formats that read an answer from free text, such as `There are six cells.`"""

import re

from pointing.traces.format import Canvas, Trace, TraceFormat

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}

_FLAGS = re.IGNORECASE | re.ASCII
_DIGITS = re.compile(r"(?<![\w.,-])([0-9]{1,3}(?:,[0-9]{3}){1,2}|[0-9]{1,9})(?![.,]?\w)", _FLAGS)
_VERDICT = re.compile(r"\W*+(?:(yes|true)\b|(?:no|false)\b(?! [a-z]))", _FLAGS)
_WORD = re.compile(rf"\b({'|'.join(_WORDS)}|none|no)(?:[ -]({'|'.join(_UNITS.split()[1:10])}))?\b", _FLAGS)
_LARGE = re.compile(r"\b(?:dozen|hundred|thousand|million)", _FLAGS)


class Plain(TraceFormat):
    """The answer is the first whole number in digits, or else a leading yes or no, or else a number word up to 99."""

    frame = None
    prompt = "How many {label} are there? Answer with a number."

    def __init__(self, digits: int = 1) -> None:
        """A count is written with at least this many `digits`."""
        self._digits = digits

    def render(self, trace: Trace, canvas: Canvas) -> str:
        return str(trace.answer).zfill(self._digits)

    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        if digits := _DIGITS.search(text):
            return Trace((), int(digits[1].replace(",", "")))
        if verdict := _VERDICT.match(text):
            return Trace((), bool(verdict[1]))
        if _LARGE.search(text) or (words := _WORD.search(text)) is None:
            return None
        return Trace((), sum(_WORDS.get(word.lower(), 0) for word in words.groups() if word))


_FINAL = re.compile(r"final\\?[_ ]answer[\s*:<\[]{1,20}([0-9]{1,9})(?![.,]?[0-9])", re.IGNORECASE | re.ASCII)


class Verified(TraceFormat):
    """A free-form check of the data, and then the answer after a marker (bottleneck paper, D.2.2)."""

    frame = None
    needs_own_prompt = True
    free_tokens = 1024
    prompt = (
        "Count the {label} exactly. First write a compact check with no other remarks: for a list, their positions, "
        "and for an image, their number in each row. Use the form: Verification: <check> FINAL_ANSWER: <number>"
    )

    def render(self, trace: Trace, canvas: Canvas) -> str:
        return f"FINAL_ANSWER: {trace.answer}"

    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        """Use the last marker, because a model may correct itself."""
        answers = _FINAL.findall(text)
        return Trace((), int(answers[-1])) if answers else None

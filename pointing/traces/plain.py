"""Trace formats that read an answer from free text, such as `There are six cells.`"""

import re

from pointing.traces.format import Canvas, Trace, TraceFormat

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}

_FLAGS = re.IGNORECASE | re.ASCII
_NUMBER = r"(?<![\w.,-])([0-9]{1,3}(?:,[0-9]{3}){1,2}|[0-9]{1,9})(?![.,]?\w)"
_DIGITS = re.compile(_NUMBER, _FLAGS)
_TOTAL = re.compile(
    rf"\b(?:total|answer|count|altogether)\b(?: (?:number |count )?of [a-z -]{{1,40}}?| count| number)?"
    rf"(?: of| is| are|,? there are)?[\s*:=\[]{{1,20}}(?:[0-9]{{1,9}}(?: \+ [0-9]{{1,9}}){{1,99}} = )?{_NUMBER}"
    rf"|{_NUMBER}\**(?: [a-z-]{{1,20}}){{0,3}} (?:in total|in all|altogether)\b",
    _FLAGS,
)
_REFERENCE = re.compile(
    r"(?:\b(?:image|picture|photo|figure|fig\.|frame|slide|row|column|step|item|option) ?#?|#)[0-9]{1,9}\b", _FLAGS
)
_LIST_MARKER = re.compile(r"(?<![^\s*])([0-9]{1,4})[.)](?= +[^\s0-9]|\*)", _FLAGS)
# `No cells` is a count, and `No there isn't` is a verdict.
_CLAUSE = "there|it|i|this|that|they|these|the|not|no|none|nothing|because|but"
_VERDICT = re.compile(rf"\W*+(?:(yes|true)\b|false\b|no\b(?! (?!(?:{_CLAUSE})\b)[a-z]))", _FLAGS)
_WORD = re.compile(rf"\b({'|'.join(_WORDS)}|none|no)(?:[ -]({'|'.join(_UNITS.split()[1:10])}))?\b", _FLAGS)
_LARGE = re.compile(r"\b(?:dozen|hundred|thousand|million)", _FLAGS)


class Plain(TraceFormat):
    """The answer is the last stated total, or else the first whole number in digits, or else a leading yes or no, or
    else a number word up to 99. Numbers that name something, as in `Image 1` or a numbered list, are passed over."""

    frame = None
    prompt = "How many {label} are there? Answer with a number."

    def __init__(self, digits: int = 1) -> None:
        """A count is written with at least this many `digits`."""
        self._digits = digits

    def render(self, trace: Trace, canvas: Canvas) -> str:
        return str(trace.answer).zfill(self._digits)

    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        text = _without_names(text)
        if totals := _TOTAL.findall(text):
            return Trace((), int("".join(totals[-1]).replace(",", "")))
        if digits := _DIGITS.search(text):
            return Trace((), int(digits[1].replace(",", "")))
        if verdict := _VERDICT.match(text):
            return Trace((), bool(verdict[1]))
        if _LARGE.search(text) or (words := _WORD.search(text)) is None:
            return None
        return Trace((), sum(_WORDS.get(word.lower(), 0) for word in words.groups() if word))


def _without_names(text: str) -> str:
    """The text without references and, if it holds a list that is numbered from 1, without the list's markers."""
    text = _REFERENCE.sub(" ", text)
    next_marker = 1

    def drop(marker: re.Match[str]) -> str:
        nonlocal next_marker
        if int(marker[1]) != next_marker:
            return marker[0]
        next_marker += 1
        return ""

    unnumbered = _LIST_MARKER.sub(drop, text)
    return unnumbered if next_marker > 2 else text


_FINAL = re.compile(r"final\\?[_ ]answer[\s*:<\[]{1,20}(?:([0-9]{1,9})(?![.,]?[0-9])|(true|yes|false|no)\b)", _FLAGS)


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
        if not (answers := _FINAL.findall(text)):
            return None
        count, verdict = answers[-1]
        return Trace((), int(count) if count else verdict.lower() in ("true", "yes"))

"""An answer in ordinary words, as a model that has not been fine-tuned gives it: `There are six cells.`"""

import re

from pointing.traces.format import Canvas, Trace, TraceFormat

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}

_YES_OR_NO = re.compile(r"\W*+(yes|true|no|false)\b(?! [a-z])", re.IGNORECASE | re.ASCII)
_NUMBER = re.compile(
    r"(?<![\w.,-])(?P<digits>[0-9]{1,3}(?:,[0-9]{3}){1,2}|[0-9]{1,9})(?![.,]?\w)"
    rf"|\b(?P<word>{'|'.join(_WORDS)}|none|no)(?:[ -](?P<unit>{'|'.join(_UNITS.split()[1:10])}))?\b",
    re.IGNORECASE | re.ASCII,
)


class Plain(TraceFormat):
    """The answer is a leading yes or no, or else the first whole number, in digits or in words up to 99."""

    frame = None
    prompt = "How many {label} are in this image? Answer with a number."

    def render(self, trace: Trace, canvas: Canvas) -> str:
        return str(trace.answer)

    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        if verdict := _YES_OR_NO.match(text):
            return Trace((), verdict[1].lower() in ("yes", "true"))
        if (number := _NUMBER.search(text)) is None:
            return None
        if number["digits"]:
            return Trace((), int(number["digits"].replace(",", "")))
        return Trace((), sum(_WORDS.get(word.lower(), 0) for word in number.group("word", "unit") if word))

"""A free check of the data, and then the answer after a marker (bottleneck paper, D.2.2)."""

import re

from pointing.traces.format import Canvas, Trace, TraceFormat

_FINAL = re.compile(r"final\\?[_ ]answer[\s*:<\[]{1,20}([0-9]{1,9})(?![.,]?[0-9])", re.IGNORECASE | re.ASCII)


class Verified(TraceFormat):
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
        """The last marker counts, as a model may correct itself."""
        answers = _FINAL.findall(text)
        return Trace((), int(answers[-1])) if answers else None

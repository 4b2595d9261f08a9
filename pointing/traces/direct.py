"""The answer alone: `[6]`."""

from pointing.traces.bracketed import parse_answer, render_answer
from pointing.traces.format import Canvas, Trace, TraceFormat


class Direct(TraceFormat):
    frame = None
    prompt = "How many {label} does this image show? Reply with only the total, as an integer in square brackets."

    def render(self, trace: Trace, canvas: Canvas) -> str:
        return render_answer(trace.answer)

    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        answer = parse_answer(text)
        return None if answer is None else Trace((), answer)

"""Do wrong counts scatter about the truth, or fall on a few favourite numbers? (Figures 5 and 10.)"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from analysis.bottleneck.scenes import counted, limits
from analysis.transcripts import answer
from pointing.example import Example
from pointing.inference.pointer import Pointer

ATTRACTORS = 5


def errors(pointer: Pointer, examples: Sequence[Example], *, id_up_to: NonNegativeInt | None = None) -> dict[str, Any]:
    """The error topology of visual and of textual counting."""
    kinds = counted(examples)
    answers = {name: [(row.example.count, row.number) for row in answer(pointer, own)] for name, own in kinds.items()}
    return {
        "limits": limits(pointer, examples, id_up_to),
        "modalities": [{"modality": name} | topology(pairs) for name, pairs in answers.items()],
    }


def topology(pairs: Sequence[tuple[int, int | None]]) -> dict[str, Any]:
    """From (true, said). `bias` is the mean error, and `spread` the deviation of answers to one true count."""
    said: dict[int, list[int]] = {}
    for true, number in sorted(pair for pair in pairs if pair[1] is not None):
        said.setdefault(true, []).append(number or 0)
    wrong = Counter(number for true, own in said.items() for number in own if number != true)
    answered = sum(map(len, said.values()))
    squares = sum(np.var(own) * len(own) for own in said.values())
    return {
        "n": len(pairs),
        "unanswered": len(pairs) - answered,
        "accuracy": (answered - wrong.total()) / len(pairs),
        "bias": sum(sum(own) - true * len(own) for true, own in said.items()) / answered if answered else None,
        "spread": float(np.sqrt(squares / (answered - len(said)))) if answered > len(said) else None,
        "attractors": [{"answer": number, "share": n / wrong.total()} for number, n in wrong.most_common(ATTRACTORS)],
        "by_count": [
            {"count": true, "bias": float(np.mean(own)) - true, "spread": float(np.std(own)), "answers": own}
            for true, own in said.items()
        ],
    }

"""Error topology: do wrong counts scatter around the truth, or cluster on a few numbers? (Figures 5 and 10.)"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from analysis.bottleneck.scenes import group_by_modality, regime_limits
from analysis.transcripts import generate_replies
from pointing.example import Example
from pointing.inference.pointer import Pointer

_NUM_ATTRACTORS = 5


def errors(pointer: Pointer, examples: Sequence[Example], *, id_up_to: NonNegativeInt | None = None) -> dict[str, Any]:
    """Describe the distribution of the model's counting errors, separately for images and for text.

    Args:
        pointer: A model that states counts.
        examples: Counting examples with images, text or both.
        id_up_to: The largest in-distribution count. The default is the model's training limit or, for a model that
            Pointing did not train, half of the largest count in `examples`.

    Returns:
        A dict whose `modalities` list the `accuracy`, the mean error (`bias`), the standard deviation of the answers to
        one true count (`spread`) and the most common wrong answers (`attractors`).

    Example:
        >>> results = analysis.errors(pointer, analysis.scenes_for("errors", pointer))
        >>> results["modalities"][0]["attractors"]
    """
    modalities = []
    for modality, group in group_by_modality(examples).items():
        transcripts = generate_replies(pointer, group)
        pairs = [(transcript.example.count, transcript.predicted_count) for transcript in transcripts]
        modalities.append({"modality": modality} | error_statistics(pairs))
    return {"limits": regime_limits(pointer, examples, id_up_to), "modalities": modalities}


def error_statistics(pairs: Sequence[tuple[int, int | None]]) -> dict[str, Any]:
    """Summarise (true count, predicted count) pairs, where None means that the model gave no count.

    `bias` is the mean error, and `spread` is the pooled standard deviation of the answers to each true count.
    """
    by_count: dict[int, list[int]] = {}
    for true, predicted in sorted((true, predicted) for true, predicted in pairs if predicted is not None):
        by_count.setdefault(true, []).append(predicted)
    wrong = Counter(answer for true, answers in by_count.items() for answer in answers if answer != true)
    answered = sum(map(len, by_count.values()))
    total_error = sum(sum(answers) - true * len(answers) for true, answers in by_count.items())
    sum_of_squares = sum(np.var(answers) * len(answers) for answers in by_count.values())
    degrees_of_freedom = answered - len(by_count)
    return {
        "n": len(pairs),
        "unanswered": len(pairs) - answered,
        "accuracy": (answered - wrong.total()) / len(pairs),
        "bias": total_error / answered if answered else None,
        "spread": float(np.sqrt(sum_of_squares / degrees_of_freedom)) if degrees_of_freedom else None,
        "attractors": [
            {"answer": answer, "share": frequency / wrong.total()}
            for answer, frequency in wrong.most_common(_NUM_ATTRACTORS)
        ],
        "by_count": [
            {
                "count": true,
                "bias": float(np.mean(answers)) - true,
                "spread": float(np.std(answers)),
                "answers": answers,
            }
            for true, answers in by_count.items()
        ],
    }

"""From predictions to scores. No model is needed, so scoring can be redone from `predictions.jsonl`."""

from pointing.scoring.metrics import score_split

__all__ = ["score_split"]

"""From predictions to scores. No model is needed, so scoring can be redone from `predictions.jsonl`."""

from pointing.scoring.metrics import score_split
from pointing.scoring.rewards import count_reward, format_reward, point_f1_reward

__all__ = ["count_reward", "format_reward", "point_f1_reward", "score_split"]

"""Qwen2.5-VL: Qwen2-VL's tokens and positions, with a tower whose layers mostly attend within windows."""

from pointing.models.qwen2_vl import Qwen2VL


class Qwen25VL(Qwen2VL):
    name = "Qwen2.5-VL"
    default_trace = "qwen2.5-vl"
    batches_vision = False
    # The merger takes patches in window order, which features alone do not say how to undo.
    caches_tower = False

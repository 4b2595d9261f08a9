"""Qwen3-VL: Qwen2-VL's tokens and positions, with middle layers of the tower also feeding the decoder (DeepStack)."""

from pointing.models.qwen2_vl import Qwen2VL


class Qwen3VL(Qwen2VL):
    name = "Qwen3-VL"
    default_trace = "qwen3-vl"
    # The DeepStack mergers need more than the tower's last layer.
    caches_tower = False

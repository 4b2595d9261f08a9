"""Model families. To add one, write its file and list it here under its `model_type`."""

from pointing.models.family import Family
from pointing.models.idefics3 import Idefics3
from pointing.models.qwen2_vl import Qwen2VL

FAMILIES: dict[str, type[Family]] = {
    "qwen2_vl": Qwen2VL,
    "idefics3": Idefics3,
}

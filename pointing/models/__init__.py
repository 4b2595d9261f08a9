"""Model families. Any other vision-language model is `Generic`; a family's own file adds speed and geometry.

To add one, write its file and list it here under its `model_type`.
"""

from pointing.models.compact import Compact
from pointing.models.family import Family
from pointing.models.generic import Generic
from pointing.models.idefics3 import Idefics3
from pointing.models.internvl import InternVL
from pointing.models.language import LanguageModel
from pointing.models.molmo2 import Molmo2
from pointing.models.qwen2_5_vl import Qwen25VL
from pointing.models.qwen2_vl import Qwen2VL
from pointing.models.qwen3_vl import Qwen3VL
from pointing.models.toy import ToyVLM

FAMILIES: dict[str, type[Family]] = {
    "qwen2_vl": Qwen2VL,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
    "idefics3": Idefics3,
    "smolvlm": Idefics3,
    "molmo2": Molmo2,
    "internvl": InternVL,
    "toy_vlm": ToyVLM,
    "compact": Compact,
    "llama": LanguageModel,
    "qwen2": LanguageModel,
    "qwen3": LanguageModel,
}


def family_of(model_type: str) -> type[Family]:
    return FAMILIES.get(model_type, Generic)

"""The main module of `pointing serve`.

The server loads its model in a spawned process, which imports the main module again. Pointing's architectures are
therefore registered here, at import time.
"""

import sys

from transformers.cli.transformers import app
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from pointing.models.compact import CompactConfig, CompactForConditionalGeneration

# The server decides from this table, and not from the Auto classes, whether a model takes images.
MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES[CompactConfig.model_type] = CompactForConditionalGeneration.__name__

if __name__ == "__main__":
    app(sys.argv[1:], prog_name="pointing")

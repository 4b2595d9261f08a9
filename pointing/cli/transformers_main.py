"""The main module of `pointing serve`.

The server loads its model in a spawned process, which imports the main module again. Pointing's architectures are
therefore registered here, at import time.
"""

import sys

from transformers.cli.transformers import app

import pointing.models  # noqa: F401

if __name__ == "__main__":
    app(sys.argv[1:], prog_name="pointing")

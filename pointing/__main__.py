"""`python -m pointing` is the `pointing` command."""

import sys
from pathlib import Path

# `python -m` puts the working folder first on the path, where a user's `analysis.py` or `random.py` would hide the
# real module. It goes last instead, after the folder that this package is in.
if Path(sys.path[0]) == Path.cwd():
    working_folder = sys.path.pop(0)
    sys.path += [str(Path(__file__).parents[1]), working_folder]

from pointing.cli import main

main()

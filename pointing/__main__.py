"""`python -m pointing` is the `pointing` command."""

from pointing.cli import main

main()

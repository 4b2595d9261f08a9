"""Experiments: scripts that read from top to bottom, and their presets in `configs/`."""

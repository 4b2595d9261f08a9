"""Recording and editing what a decoder computes, on an unmodified transformers model."""

from analysis.taps.recording import Positions, Recording, Rows
from analysis.taps.tap import Site, Tap

__all__ = ["Positions", "Recording", "Rows", "Site", "Tap"]

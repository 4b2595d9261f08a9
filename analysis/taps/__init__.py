"""Taps record and edit the activations in the decoder of an unmodified transformers model."""

from analysis.taps.recording import Positions, Recording, Rows
from analysis.taps.tap import Site, Tap

__all__ = ["Positions", "Recording", "Rows", "Site", "Tap"]

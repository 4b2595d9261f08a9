"""Checks of `figures_for` that the tests of every analysis share."""

from PIL import Image

import analysis


def assert_figures_match_files(folder, results, examples=()):
    """`figures_for` must return one displayable figure for each picture that the command saved in `folder`."""
    figures = analysis.figures_for(results["analysis"], results, examples)
    assert set(figures) == {path.stem for path in folder.iterdir() if path.suffix in (".png", ".gif")}
    assert all(isinstance(figure, Image.Image) or hasattr(figure, "_repr_png_") for figure in figures.values())

"""Combining settings from presets, files and flags. Runs, scenes, sweeps and analyses all use `merge`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pointing.config.files import Values, read_yaml
from pointing.errors import UserError

MAX_BASES = 10


class Layer(NamedTuple):
    values: Values
    path: Path | None = None
    """The file that the values came from, or None for flags and keywords."""


def merge(
    layers: Iterable[Mapping[str, Any]], nested: Collection[str] = (), replaces: Mapping[str, str] | None = None
) -> Values:
    """Combine layers of settings. Each layer overrides the ones before it.

    Args:
        layers: From the lowest precedence to the highest.
        nested: Keys whose mappings are merged key by key, unless the upper one names a `base` of its own. A name
            below such a mapping becomes its `base`.
        replaces: Setting a key (other than to False) removes this other key from the lower layers. It is for pairs
            such as `num_train_epochs` and `max_steps`, where the lower setting would otherwise win.

    Example:
        >>> merge([{"a": 1, "model": {"x": 1}}, {"model": {"y": 2}}], nested=["model"])
        {'a': 1, 'model': {'x': 1, 'y': 2}}
    """
    merged: Values = {}
    for layer in map(dict, layers):
        for key in nested:
            lower, upper = merged.get(key), layer.get(key)
            if lower and isinstance(upper, dict) and "base" not in upper:
                layer[key] = (lower if isinstance(lower, dict) else {"base": lower}) | upper
        for key, replaced in (replaces or {}).items():
            if layer.get(key, False) is not False:
                merged.pop(replaced, None)
        merged |= layer
    return merged


def load_layers(values: Mapping[str, Any], presets: Path, read: Callable[[Path], Values] = read_yaml) -> list[Layer]:
    """Follow the chain of `base` keys from `values`. Returns the layers from the lowest up, ending with `values`.

    A `base` is a preset or a file, relative to the file that names it. Only the lowest layer can keep the key, as
    `base: null`, which says that no default preset applies.
    """
    layers = [Layer(dict(values))]
    while layers[0].values.get("base") is not None:
        upper = layers[0]
        path = find_config(str(upper.values.pop("base")), presets, upper.path.parent if upper.path else Path())
        if len(layers) > MAX_BASES:
            raise UserError(f"the `base` keys go round in a circle, or more than {MAX_BASES} deep, at {path}")
        layers.insert(0, Layer(read(path), path))
    return layers


def load_settings(
    values: Mapping[str, Any], presets: Path, read: Callable[[Path], Values] = read_yaml, nested: Collection[str] = ()
) -> Values:
    """Merge `values` over their chain of `base` files."""
    return merge((layer.values for layer in load_layers(values, presets, read)), nested)


def find_config(name: str, presets: Path, folder: Path = Path()) -> Path:
    """The preset called `name`, or else the file of that name, relative to `folder`."""
    known = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    if name.lower() in known:
        return known[name.lower()]
    if not (folder / name).is_file():
        raise UserError(f"{name} is neither a file nor a preset ({', '.join(known)})")
    return folder / name

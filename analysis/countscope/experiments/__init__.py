"""The paper's experiments by name. Each is a function from `Trials` to lines of results."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt

from analysis.binding.scenes import familiar_scenes
from analysis.countscope.context import Depths, check_depths
from analysis.countscope.experiments import behaviour, interventions, location, representations, trace
from analysis.countscope.experiments.trials import Carrier, Record, Trials
from analysis.countscope.scope import CountScope
from analysis.countscope.stimuli import Wording
from data_gen.tasks.task import listed
from pointing.console import progress
from pointing.errors import UserError, look_up
from pointing.example import Example
from pointing.inference.pointer import Pointer

Modality = Literal["text", "image"]
TRACED_SCENES = 40
Many = Annotated[int, Field(ge=1, le=10_000)]


class Experiment(NamedTuple):
    run: Callable[[Trials], Iterator[Record]]
    only: Modality | None = None


EXPERIMENTS = {
    "accuracy": Experiment(behaviour.by_task),
    "layout": Experiment(behaviour.by_layout, "image"),
    "separator-accuracy": Experiment(behaviour.by_separator, "text"),
    "total": Experiment(representations.total),
    "erasing": Experiment(location.erasing),
    "swapping": Experiment(location.swapping),
    "last-item": Experiment(location.last_item),
    "background": Experiment(location.background, "image"),
    "per-item": Experiment(representations.per_item),
    "continued": Experiment(interventions.continued),
    "types": Experiment(representations.types),
    "maximum": Experiment(interventions.maximum),
    "emergence": Experiment(representations.emergence),
    "additivity": Experiment(interventions.additivity),
    "per-separator": Experiment(representations.per_separator, "text"),
    "separator-shortcut": Experiment(interventions.separator_shortcut, "text"),
    "geometry": Experiment(representations.geometry),
    "trace": Experiment(trace.per_point, "image"),
}


def run_experiments(
    pointer: Pointer,
    examples: Sequence[Example] = (),
    *,
    experiments: Annotated[tuple[str, ...], BeforeValidator(listed)] = (),
    modality: Modality | None = None,
    samples: Many | None = None,
    pairs: Many | None = None,
    grids: Annotated[tuple[Annotated[int, Field(ge=3, le=32)], ...], BeforeValidator(listed), Field(min_length=1)] = (
        3,
        6,
        10,
    ),
    additivity_layers: Depths = (0.75, 0.93),
    carrier: Carrier = "item",
    wording: Wording | None = None,
    seed: NonNegativeInt = 0,
) -> dict[str, Any]:
    """Run `experiments` on lists or on images, after measuring how well the model counts them.

    By default a model that sees gets images, and a model that Pointing taught to point gets only `trace`, which reads
    its traces of `examples`. `samples` is the number of lists or images of each count, and `pairs` the number of
    trials in each condition that is drawn at random.
    """
    sees = bool(pointer.chat.family.vision_path)
    modality = modality or ("image" if sees else "text")
    if modality == "image" and not sees:
        raise UserError(f"{pointer.model} is a language model, which cannot see an image")
    if modality == "image" and carrier == "separator":
        raise UserError("an image has no separators")
    check_depths(additivity_layers)
    names = _chosen(pointer, experiments, modality)
    if (examples or pointer.prompt_given) and "trace" not in names:
        raise UserError("only the experiment trace takes --dataset, --limit or --prompt; see `samples` and `wording`")
    if "trace" in names and not examples:
        examples = familiar_scenes(pointer, TRACED_SCENES, seed)
    scope, text = CountScope(pointer, wording, seed), modality == "text"
    sizes = samples or (2 if text else 1), pairs or (12 if text else 6)
    trials = Trials(
        scope, scope.lists if text else scope.images, *sizes, additivity_layers, grids, examples, seed, carrier
    )
    plain = trace.plain(trials) if names == ["trace"] else behaviour.plain(trials)
    results: dict[str, Any] = {
        "rows": len(examples),
        "modality": modality,
        "samples": sizes[0],
        "pairs": sizes[1],
        "plain": list(plain),
    }
    results["experiments"] = {}
    for name in (bar := progress(names, "experiments", unit="experiments")):
        bar.set_postfix_str(name)
        results["experiments"][name] = list(EXPERIMENTS[name].run(trials))
    return results


def traced_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Only `trace` reads examples. The other experiments make their own lists and images."""
    return familiar_scenes(pointer, rows, seed) if rows else []


def _chosen(pointer: Pointer, asked: Sequence[str], modality: Modality) -> list[str]:
    suited = [name for name, experiment in EXPERIMENTS.items() if experiment.only in (None, modality)]
    if not asked:
        points = modality == "image" and pointer.info and pointer.format.has_points
        return ["trace"] if points else [name for name in suited if name != "trace"]
    names = [name.lower().replace("_", "-") for name in asked]
    for name in names:
        if (only := look_up("experiment", name, EXPERIMENTS).only) and name not in suited:
            raise UserError(f"the experiment {name} needs the modality {only}, and this is {modality}")
    # A model may turn out to write no trace, which should end the run before the other experiments and not after.
    return sorted(dict.fromkeys(names), key=lambda name: name != "trace")

"""`pointing analyze`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import create_model

from analysis import scenes_for
from analysis.findings import save_findings
from analysis.registry import ANALYSES, function
from pointing.atomic import atomic_output, refuse_existing
from pointing.cli.flags import CommandParser, positive
from pointing.cli.model_flags import add_model_flags, load_pointer
from pointing.config import Settings, load_settings, validate_as
from pointing.console import format_table, note, warn
from pointing.dataset import Dataset
from pointing.errors import UserError, look_up
from pointing.images import decode_image
from pointing.inference.distribution_shift import describe_image_shift
from pointing.runs.checkpoint import resolve_checkpoint
from pointing.runs.results import REPORT_NAME

PRESETS = Path(__file__).parent / "configs"
DEFAULT_MAX_PIXELS = 320_000
"""For a model with no budget of its own: one view of SmolVLM, where its default is seventeen."""


def analyze(argv: list[str]) -> None:
    listing = "\n".join(f"  {name:16}{entry.summary}" for name, entry in ANALYSES.items())
    parser = CommandParser(
        "analyze", f"Look inside a model.\n\nanalyses:\n{listing}", "search-heads runs/demo/point --out runs/heads"
    )
    parser.add_argument("name", metavar="NAME", help="one of the analyses above")
    add_model_flags(parser, tiles=False)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--dataset", type=Path, metavar="DIR", help="default: scenes generated for the model")
    parser.add_argument(
        "--split", metavar="NAME", help="of --dataset (default: the first test split, or for boards all)"
    )
    parser.add_argument(
        "--limit", type=positive, metavar="N", help="rows of each split, or scenes (default: the analysis's own)"
    )
    parser.add_argument("--config", metavar="NAME|FILE.yaml", help="the analysis's own settings")
    parser.add_argument("--experiments", nargs="+", metavar="NAME", help="of countscope (default: all that suit)")
    parser.add_argument("--seed", type=int, metavar="S", help="of the scenes and of all sampling (default: 0)")
    flags = parser.read(argv)

    from pointing.models.loading import load_info  # Slow to import.

    name = flags.name.lower().replace("_", "-")
    entry = look_up("analysis", name, ANALYSES)
    refuse_existing(flags.out)
    if flags.split and not flags.dataset:
        raise UserError("--split needs --dataset")
    if (flags.seed or 0) < 0 or not flags.fast_path:
        raise UserError("an analysis needs a --seed from 0 up, and the fast path")
    examples = None
    if flags.dataset:
        dataset = Dataset(flags.dataset)
        splits = dataset.test_splits([flags.split] if flags.split else [], or_train=True)
        splits = splits if entry.every_split else splits[:1]
        examples = [
            example for split in splits for example in dataset.examples(split, flags.limit or entry.rows or None)
        ]
    measure = function(entry.measure)
    settings = _read_settings(measure, PRESETS / name, flags)

    model = resolve_checkpoint(flags.model)
    if entry.trace and not flags.trace and load_info(model) is None:
        flags.trace = entry.trace
    pointer = load_pointer(model, flags)
    if pointer.info is None and flags.max_pixels is None:
        pointer.backend.limit_pixels(DEFAULT_MAX_PIXELS)
    if flags.dataset:
        pointer.adopt_prompt(dataset.prompt(pointer.mode))
    examples = examples or scenes_for(name, pointer, flags.limit, getattr(settings, "seed", flags.seed or 0))
    first = next((example for example in examples if example.image), None)
    unlike = first and describe_image_shift(pointer, decode_image(first.image or b"", first.id))
    reasons = [f"the first scene is {unlike}"] if unlike else []
    if first and pointer.info and pointer.info.base_model is None and first.query not in pointer.labels:
        reasons.append(f"the model was trained from scratch, and never asked about {first.query!r}")
    if caveat := reasons and f"These results may mean little: {'; '.join(reasons)}.":
        warn(caveat)

    about = {"analysis": name, "model": str(pointer.model), "dataset": flags.dataset and str(flags.dataset)}
    results = about | {"rows": len(examples), "settings": settings.model_dump(mode="json"), "caveat": caveat or None}
    with atomic_output(flags.out) as draft:
        draft.mkdir()
        results |= measure(pointer, examples, **dict(settings))
        findings = function(entry.present)(results, examples)
        save_findings(draft, results, findings)
    print("\n".join([*(format_table(table.rows, table.words) for table in findings.tables[:1]), *findings.summary]))
    note(f"report: {flags.out / REPORT_NAME}")


def _read_settings(measure: Callable[..., Any], presets: Path, flags: Any) -> Settings:
    """The function's keyword-only parameters, with a file's values checked against their annotations."""
    own = [item for item in inspect.signature(measure).parameters.values() if item.kind is item.KEYWORD_ONLY]
    fields: dict[str, Any] = {item.name: (item.annotation, item.default) for item in own}
    values = load_settings({"base": flags.config}, presets, nested=["wording"])
    values.pop("base", None)
    if flags.seed is not None and "seed" in fields:
        values["seed"] = flags.seed
    if flags.experiments:
        if "experiments" not in fields:
            raise UserError("only countscope takes --experiments")
        values["experiments"] = ",".join(name.strip(", ") for name in flags.experiments)
    return validate_as(create_model("AnalysisSettings", __base__=Settings, **fields), values, flags.config)

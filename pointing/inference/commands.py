"""`pointing eval`, `pointing predict` and `pointing merge`. Torch is imported only once the flags are found sound."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointing.atomic import hold_folder, refuse_existing, remove_drafts, staged
from pointing.checkpoint import checkpoints_of
from pointing.console import warn
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.flags import CommandParser, boolean, positive
from pointing.images import decode_image, read_image_file
from pointing.reports.overlay import draw_points
from pointing.traces import TRACE_FORMATS

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

_MODEL_FLAGS: dict[str, dict[str, Any]] = {
    "trace": {"choices": TRACE_FORMATS, "help": "how the model writes points"},
    "prompt": {"metavar": "TEXT", "help": "{label} stands for what is counted"},
    "dtype": {"choices": ("float32", "bfloat16", "float16", "auto")},
    "device": {"metavar": "NAME", "help": "such as cpu or cuda:1 (default: the best present)"},
    "batch_size": {"type": positive, "metavar": "N"},
    "max_new_tokens": {"type": positive, "metavar": "N", "help": "the token budget of an answer"},
    "max_pixels": {"type": positive, "metavar": "N", "help": "the pixel budget of an image"},
    "fast_path": {"type": boolean, "default": True, "metavar": "BOOL", "help": "false: transformers' own `generate`"},
}


def evaluate(argv: list[str]) -> None:
    parser = _parser("eval", "Score a model, or both models of a run.", "runs/demo data/fresh --out runs/fresh")
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or one to resume in")
    parser.add_argument("--split", action="append", metavar="NAME", help="repeatable (default: all but train)")
    parser.add_argument("--limit", type=positive, metavar="N", help="only the first N rows of each split")
    flags = parser.read(argv)

    dataset = Dataset(flags.dataset)
    splits = dataset.test_splits(flags.split or (), or_train=True)
    models = checkpoints_of(flags.model) or [flags.model]
    if len(models) > 1 and (flags.trace or flags.prompt is not None):
        raise UserError(f"--trace and --prompt apply to one model: name one, such as {models[0]}")

    from pointing import ranks
    from pointing.inference import evaluation

    pointers = [_load(model, flags) for model in models]
    with ranks.joined(pointers[0].device), ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(hold_folder(flags.out, evaluation.SIGNS, "--out"))
            remove_drafts(flags.out)

        ranks.on_first_rank(claim)
        evaluation.evaluate(pointers, dataset, splits, flags.limit, flags.out)


def predict(argv: list[str]) -> None:
    parser = _parser("predict", "Print a line of JSON for each image.", "runs/cells/point smear.jpg --label RBC")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE")
    parser.add_argument("--label", metavar="L", help="what to count (default: what the model was trained on)")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder for the images with their points drawn on"
    )
    flags = parser.read(argv)

    if flags.out:
        refuse_existing(flags.out)
    pointer = _load(next(iter(checkpoints_of(flags.model)), flags.model), flags)
    label = flags.label or pointer.default_label
    if flags.label and "{label}" not in pointer.prompt:
        warn(f"the prompt {pointer.prompt!r} has no {{label}}, so the model is not told to count {label}")
    for path in flags.images:
        if unlike := pointer.unfamiliar(decode_image(read_image_file(path), path), label):
            warn(f"{path} is {unlike}, so the answer means little")
    replies = pointer.predict(flags.images, label)
    for path, reply in zip(flags.images, replies, strict=True):
        print(json.dumps({"image": str(path)} | reply.to_json()))
    if flags.out:
        with staged(flags.out) as draft:
            draft.mkdir()
            for number, (path, reply) in enumerate(zip(flags.images, replies, strict=True), 1):
                image = decode_image(read_image_file(path), path)
                # The number keeps apart images that share a name.
                draw_points(image, reply.points, side=max(336, *image.size)).save(draft / f"{number}-{path.stem}.png")


def merge(argv: list[str]) -> None:
    parser = CommandParser("merge", "Merge a LoRA adapter into its base model.", "runs/lora/point --out models/merged")
    parser.add_argument("adapter", type=Path, metavar="ADAPTER", help="a checkpoint trained with --use_peft")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    flags = parser.read(argv)

    from pointing.models.merging import merge_adapter

    merge_adapter(flags.adapter, flags.out)
    print(flags.out)


def _parser(command: str, description: str, example: str) -> CommandParser:
    parser = CommandParser(command, description, example)
    parser.add_argument("model", metavar="MODEL", help="a checkpoint folder, a run folder or a Hub name")
    group = parser.add_argument_group("model settings (default: the checkpoint's own)")
    for name, options in _MODEL_FLAGS.items():
        group.add_argument("--" + name.replace("_", "-"), **options)
    return parser


def _load(model: str | Path, flags: Any) -> "Pointer":
    from pointing.inference.pointer import Pointer

    return Pointer(model, **{name: getattr(flags, name) for name in _MODEL_FLAGS})

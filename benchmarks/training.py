"""Training speed. Every contender gets the same weights, conversations, batch, optimiser and float32 precision."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.timing import comparison, take_turns
from data_gen import generate_dataset, load_task
from pointing.console import warn

_20M = (
    "{layers: 8, width: 384, heads: 6, mlp_width: 1280, "
    "vision_layers: 4, vision_width: 192, vision_heads: 3, merge_size: 2}"
)

# The scenes, and the recipe's flags.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "tiny": (
        {"base": "tiny", "splits": {"train": {"counts": "6-10", "per_count": 480}}},
        {"max_steps": 100, "text_replay": 0.25, "fillers": 1.4},
    ),
    "described": (
        {"size": 20, "diversity": "low", "splits": {"train": {"counts": "1-50", "per_count": 2}}},
        {
            "architecture": _20M,
            "trace": "described",
            "text_replay": 0,
            "counting_on": 0,
            "global_batch_size": 4,
            "max_steps": 25,
        },
    ),
    "smolvlm": (
        {"splits": {"train": {"counts": "6-9", "per_count": 1}}},
        {
            "model_name_or_path": "HuggingFaceTB/SmolVLM-256M-Instruct",
            "trace": "numbered",
            "freeze": "vision",
            "global_batch_size": 2,
            "num_train_epochs": 3,
        },
    ),
}
_BEST_FLAGS = {"activation_checkpointing": False, "train_sampling_strategy": "group_by_length"}
PEERS: dict[str, dict[str, Any]] = {
    "trl": {},
    "trl-tuned": _BEST_FLAGS,
    "trl-tuned-worker": _BEST_FLAGS | {"dataloader_num_workers": 1, "dataloader_persistent_workers": True},
    "ms-swift": {},
}
OPTIMISER = {
    "learning_rate": 1e-4,
    "lr_scheduler_type": "constant",
    "warmup_steps": 0,
    "weight_decay": 0,
    "adam_beta2": 0.999,
    "logging_steps": 1000,
    "save_strategy": "no",
}


def compare(folder: Path, case: str, peers: Sequence[str], repeats: int, swift_python: Path) -> str:
    scenes, flags = CASES[case]
    generate_dataset(load_task("counting", scenes), folder / "data")
    flags = flags | OPTIMISER | {"dataset": folder / "data", "modes": "point", "output_dir": folder / "out"}
    argv = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    job = _write_job(folder, argv)
    commands: dict[str, list[Any]] = {"pointing": [sys.executable, "-m", "benchmarks.contenders.ours", folder]}
    for peer in peers:
        if peer != "ms-swift":
            commands[peer] = [sys.executable, "-m", "benchmarks.contenders.stock_trl", folder, json.dumps(PEERS[peer])]
        elif swift_python.exists():
            commands[peer] = [swift_python.absolute(), Path(__file__).parent / "contenders" / "ms_swift.py", folder]
        else:
            warn(f"ms-swift is left out: there is no {swift_python} (see docs/performance.md)")
    table = comparison(take_turns(commands, repeats), job["steps"] * job["batch"], "examples", "mean loss")
    return f"{job['parameters']:,} parameters, {job['steps']} steps of {job['batch']}\n{table}"


def _write_job(folder: Path, argv: list[str]) -> dict[str, Any]:
    """The starting model, the rows as conversations with image files, and `job.json`."""
    from benchmarks.contenders.ours import prepare_job
    from pointing.models.loading import load_weights

    prepared = prepare_job(argv, folder / "reference")
    config, family, examples = prepared.config, prepared.chat.family, prepared.training_set("point")
    schedule, model = prepared.schedule, load_weights(prepared.initial_model(), "float32")
    model.save_pretrained(folder / "model")
    family.processor.save_pretrained(folder / "model")
    with (folder / "rows.jsonl").open("w", encoding="utf-8") as file:
        for row in map(examples.get, range(schedule.image_examples + schedule.text_examples)):
            images = [str(folder / f"{row.image_key}.png")] if row.load_image else []
            if row.load_image:
                row.load_image().save(images[0])
            print(
                json.dumps({"prompt": row.prompt, "answer": row.answer, "images": images, "length": len(row.ids)}),
                file=file,
            )
    job = {
        "argv": argv,
        "steps": schedule.steps,
        "batch": config.global_batch_size,
        "parameters": model.num_parameters(),
        "model_type": family.config.model_type,
        "frozen": [name for name, _ in model.named_parameters() if family.part_of(name) in config.freeze],
        "optimiser": OPTIMISER,
    }
    (folder / "job.json").write_text(json.dumps(job))
    return job

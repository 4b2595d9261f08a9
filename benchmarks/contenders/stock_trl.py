"""The script that TRL's documentation leads to. Only `train()` is timed."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from datasets import Dataset, Image, List
from transformers import AutoModelForImageTextToText
from trl import SFTConfig, SFTTrainer

from benchmarks.timing import report


def main(folder: Path, flags: dict[str, Any]) -> None:
    job = json.loads((folder / "job.json").read_text())
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    conversations = [
        {
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "completion": [{"role": "assistant", "content": row["answer"]}],
            "images": row["images"],
            "length": row["length"],
        }
        for row in rows
    ]
    model = AutoModelForImageTextToText.from_pretrained(folder / "model", dtype="float32")
    for name in job["frozen"]:
        model.get_parameter(name).requires_grad_(False)
    args = SFTConfig(
        output_dir=str(folder / "out"),
        max_steps=job["steps"],
        per_device_train_batch_size=job["batch"],
        max_length=None,
        remove_unused_columns=False,
        use_cpu=True,
        bf16=False,
        **job["optimiser"] | flags,
    )
    trainer = SFTTrainer(
        model, args, train_dataset=Dataset.from_list(conversations).cast_column("images", List(Image()))
    )
    start = time.perf_counter()
    loss = trainer.train().training_loss
    report(seconds=time.perf_counter() - start, **{"mean loss": round(loss, 3)})


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))

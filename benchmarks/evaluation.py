"""Evaluation speed: a trained pointing model on scenes of 1-15 objects, from image bytes to parsed replies."""

import hashlib
import sys
import time
from pathlib import Path

from benchmarks.timing import comparison, report, take_turns
from data_gen import generate_dataset, load_task
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.images import decode_image
from pointing.runs.checkpoint import read_info

_BATCH_SIZES = (32, 256)


def compare(folder: Path, checkpoint: Path, repeats: int) -> str:
    if (info := read_info(checkpoint)) is None:
        raise UserError(f"{checkpoint} is not a checkpoint: train the `tiny` preset there, or give --checkpoint")
    scenes = info.training_data.source["scenes"] | {"splits": {"test": {"counts": "1-15", "per_count": 140}}}
    dataset, tables = generate_dataset(load_task("counting", scenes), folder / "data"), []
    for batch_size in _BATCH_SIZES:
        command = [sys.executable, "-m", "benchmarks.evaluation", checkpoint, dataset.folder, batch_size]
        runs = take_turns({"pointing": [*command, "fast"], "stock generate": [*command, "stock"]}, repeats)
        tables.append(f"batch {batch_size}\n" + comparison(runs, dataset.rows("test"), "scenes", "hash of the text"))
    return "\n".join(tables)


def main(checkpoint: str, folder: str, batch_size: str, path: str) -> None:
    from pointing.inference.pointer import Pointer

    pointer = Pointer(checkpoint, batch_size=int(batch_size), fast_path=path == "fast")
    files = [row.image for row in Dataset(folder).examples("test") if row.image]
    pointer.predict([decode_image(files[0])])
    start = time.perf_counter()
    replies = pointer.predict(map(decode_image, files))
    seconds, text = time.perf_counter() - start, "\n".join(reply.text for reply in replies)
    report(seconds=seconds, **{"hash of the text": hashlib.sha256(text.encode()).hexdigest()[:8]})


if __name__ == "__main__":
    main(*sys.argv[1:])

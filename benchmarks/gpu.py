"""Training and evaluation speed at Qwen2-VL-2B's real size, with random weights. `make gpu-check` runs this."""

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import evaluation, training
from benchmarks.real_size import save_qwen2_vl_2b
from data_gen import generate_dataset, load_task
from pointing.cli import run_command
from pointing.devices import best_device, describe_device
from pointing.errors import UserError

_FLOAT32_WEIGHTS_NEED = 70e9
"""Bytes of GPU memory. A smaller GPU holds the weights and AdamW's state in bfloat16, for every contender."""
_BFLOAT16_WEIGHTS_NEED = 22e9


def main(argv: list[str]) -> None:
    device = best_device()
    has_gpu = device.type == "cuda"
    print(f"{describe_device(device)}{'' if has_gpu else ', so the model has a tiny size'}")
    if has_gpu and torch.cuda.get_device_properties(device).total_memory < _BFLOAT16_WEIGHTS_NEED:
        raise UserError("training Qwen2-VL-2B needs a GPU of 24 GB, so the benchmark cannot run on this one")
    is_large = has_gpu and torch.cuda.get_device_properties(device).total_memory > _FLOAT32_WEIGHTS_NEED
    batch, steps, test_scenes, new_tokens = (4 if is_large else 1, 24, 8, 128) if has_gpu else (2, 4, 1, 8)
    scenes = {"canvas": 448, "diversity": "random"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_qwen2_vl_2b(model := folder / "qwen2-vl-2b", device)
        flags = {"model_name_or_path": model, "trace": "numbered", "global_batch_size": batch, "max_steps": steps}
        flags["dtype"] = "bfloat16" if has_gpu and not is_large else "float32"
        train = {"train": {"counts": "1-24", "per_count": -(-batch * steps // 24)}}
        case = training.Case(scenes | {"splits": train}, flags, warmup=steps // 4)
        print(f"\ntraining\n{training.compare(folder, case, ['trl-tuned-worker' if has_gpu else 'trl-tuned'], 1)}")

        test = {"test": {"counts": "1-16", "per_count": test_scenes}}
        dataset = generate_dataset(load_task("counting", scenes | {"splits": test}), folder / "test")
        # Random weights never stop, so every reply has the same length. That is the best case for `generate`.
        print(f"\nevaluation\n{evaluation.compare_on(dataset, model, 1, batch_size=32, max_new_tokens=new_tokens)}")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])

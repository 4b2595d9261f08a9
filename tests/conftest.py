import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Tolerances and seeded results must not depend on the CPU, so bfloat16 is hidden from this process and from every
# process that it starts. Tests of bfloat16 ask for it.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Every training run collects garbage several times. Each would take 0.3 s to walk through the libraries."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def bccd():
    folder = Path(__file__).parents[2] / "shared" / "data" / "bccd"
    if not folder.is_dir():
        pytest.skip("the BCCD photos are not beside the repository, in ../shared/data/bccd")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A few of the `tiny` scenes."""
    from data_gen import generate_dataset, load_task

    splits = {"train": {"counts": "6-10", "per_count": 8}, "test_id": {"counts": "6-10", "per_count": 2}}
    task = load_task("counting", {"base": "tiny", "splits": splits | {"test_ood": {"counts": "11-15", "per_count": 1}}})
    return generate_dataset(task, tmp_path_factory.mktemp("scenes") / "data")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Pictures of several sizes, none square, with 0 to 5 dots."""
    from pointing.dataset import write_dataset
    from tests.samples import dotted

    sizes = [(112, 56), (60, 130), (150, 90), (84, 112)]
    rows = [dotted(f"photo-{index}", sizes[index % 4], count=index % 6) for index in range(12)]
    return write_dataset(tmp_path_factory.mktemp("photos") / "data", {"train": rows[:8], "test": rows[8:]})


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The `tiny` preset on scenes of 1-2 objects, trained until it writes well-formed traces of differing lengths."""
    from tests.samples import run_recipe

    folder = tmp_path_factory.mktemp("trained") / "run"
    scenes = (
        "{base: tiny, canvas: 42, grid: 3, splits: {train: {counts: 1-2, per_count: 1000}, "
        "test_id: {counts: 1-2, per_count: 20}, test_ood: {counts: 3-4, per_count: 4}}}"
    )
    run_recipe(folder, scenes=scenes, max_steps=250, global_batch_size=16, text_replay=0, counting_on=0)
    return folder


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """A stand-in for Qwen2-VL: random weights, with the real patch sizes and chat structure."""
    from tests.tiny_models import save_tiny_model

    folder = tmp_path_factory.mktemp("pretrained") / "qwen2_vl"
    save_tiny_model("qwen2_vl", folder)
    return folder


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    """The toy VLM, trained until it counts on a 3x3 board."""
    from tests.samples import TOY_SCENES, run_recipe

    folder = tmp_path_factory.mktemp("toy") / "run"
    run_recipe(folder, "toy_vlm", scenes=TOY_SCENES, text_steps=300, max_steps=150, warmup_steps=10)
    return folder

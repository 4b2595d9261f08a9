"""Dataset creation: synthetic tasks, and importers for labelled images. This package does not import torch."""

from data_gen.generation import generate_dataset
from data_gen.importers import import_dataset
from data_gen.tasks import load_task
from data_gen.tasks.scene import Kind, SceneTask
from data_gen.tasks.task import Split, Task, scene_rng

__all__ = ["Kind", "SceneTask", "Split", "Task", "generate_dataset", "import_dataset", "load_task", "scene_rng"]

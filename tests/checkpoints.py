"""A `pointing.json` for a model that no test has to train."""

from pointing.runs.checkpoint import CheckpointInfo

CELLS = ["RBC", "WBC"]


def describe_checkpoint(folder, labels=CELLS, source=None, size=(112, 112), **settings):
    """Make `folder` the checkpoint of a model that was trained from scratch on white images of `size`."""
    data = {"source": source or {}, "images": 9, "rows": 9, "min_count": 0, "max_count": 5, "labels": labels}
    data |= {"sizes": [size], "backdrop": ([255] * 12, [255] * 12)}
    defaults = {"trace": "numbered", "frame": "percent", "prompt": "Point to each {label}", "max_pixels": None}
    defaults |= {"dtype": "float32", "batch_size": 8, "max_new_tokens": 200, "seed": 0, "base_model": None, "aids": {}}
    CheckpointInfo(**defaults | settings, training_data=data).save(folder)
    return folder

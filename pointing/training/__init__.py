"""From a dataset to checkpoints, through TRL."""

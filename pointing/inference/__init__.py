"""From a checkpoint and images to predictions."""

"""The run folder: locking, checkpoint metadata, results and predictions."""

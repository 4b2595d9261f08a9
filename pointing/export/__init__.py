"""Exporting a dataset as conversations for other trainers."""

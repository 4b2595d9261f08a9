"""Importers for public datasets on the Hugging Face Hub, and the downloader for their images."""

"""Importers for annotation formats. Each format has one module, which defines an `Importer`."""

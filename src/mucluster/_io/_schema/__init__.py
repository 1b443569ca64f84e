"""The stored format of a fit, version 2.

Each part has a function that writes it and one that reads it. The names and shapes in them are the format: they do not
follow the classes' own fields, and changing one takes a new version and a step in `_migrate.py`.
"""

from ._record import FORMAT_VERSION, is_note, read_result, write_mapping, write_note, write_result

__all__ = ["FORMAT_VERSION", "is_note", "read_result", "write_mapping", "write_note", "write_result"]

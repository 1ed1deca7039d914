"""The operations. A file holds a family: its primitives, and the public functions that bind them.

A derivative is written in these same operations, which gives every order on every device. The
functions that a file lists in `__all__` are exported from `shapegrad`, and those that start with a
tensor become methods too: `tools/generate.py` writes both lists.

The annotations say as much as plain typing can, and never reject a correct program: a shape that
they cannot compute is left unknown. The mypy plugin replaces them with exact results.
"""

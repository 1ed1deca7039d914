"""The text and the syntax of the checked files, each read once."""

import ast
import functools
import hashlib
import importlib.util
import os
import warnings
from collections.abc import Mapping
from pathlib import Path


def parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class Files:
    """`given` has the text of whatever is no Python file, such as a notebook."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given
        self.text = functools.cache(self._read)
        self.tree = functools.cache(self._parse)

    def _read(self, path: str) -> str | None:
        if path in self._given or not os.path.isfile(path):
            return self._given.get(path)
        try:
            return importlib.util.decode_source(Path(path).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return None

    def _parse(self, path: str) -> ast.Module | None:
        text = self.text(path)
        return None if text is None else parse(text)

    def digest(self, path: str) -> str:
        text = self.text(path)
        return "" if text is None else hashlib.sha256(text.encode(errors="replace")).hexdigest()

    def lines(self, path: str) -> list[str]:
        return (self.text(path) or "").split("\n")

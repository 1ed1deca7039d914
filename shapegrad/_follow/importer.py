"""Finding, parsing and following the project's own modules."""

import ast
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._follow import foreign
from shapegrad._follow.paths import Exit, Raised, set_aside
from shapegrad._follow.scopes import Scope, Source
from shapegrad._follow.state import run
from shapegrad._follow.statements import execute

_EMPTY = ast.Module([], [])


class Importer:
    """`tree_of` gives the syntax of a file, or `None` where there is none that can be parsed."""

    def __init__(self, roots: Sequence[str], tree_of: Callable[[str], ast.Module | None]) -> None:
        self._roots, self._tree_of = roots, tree_of
        self._modules: dict[str, Any] = {}

    def source(self, name: str, path: str) -> Source | None:
        tree = self._tree_of(path)
        return Source(name, path, tree, self.load, path.endswith("__init__.py")) if tree else None

    def start(self, source: Source) -> None:
        """Follows the top level of a module."""
        outer = run.path, run.node, run.calls
        self._modules.setdefault(source.name, source)
        source.names.setdefault("__name__", source.name)
        source.names["__file__"] = run.unknown("the place of a file is not followed", is_data=True)
        run.path, run.calls = source.path, []
        try:
            execute(source.tree.body, Scope(source, source.names))
        except Exit as exit:
            if isinstance(exit, Raised):
                set_aside(exit)
        finally:
            run.path, run.node, run.calls = outer

    def load(self, importing: Source, name: str, level: int) -> Any:
        if level:
            package = importing.name.split(".")
            kept = len(package) - level + importing.is_package
            if kept < 1:
                return run.unknown("this import is not found")
            name = ".".join(filter(None, [*package[:kept], name]))
        if name not in self._modules:
            self._find(name, importing)
        return self._modules[name]

    def _find(self, name: str, importing: Source) -> None:
        outer, _, last = name.rpartition(".")
        parent = self.load(importing, outer, 0) if outer else None
        if name in self._modules:
            return
        if type(parent) is Source:
            folders = [os.path.dirname(parent.path)] * parent.is_package
        else:
            is_reserved = name in ("shapegrad", "numpy", *sys.builtin_module_names)
            folders = [] if outer or is_reserved else list(self._roots)
        source = self._source(name, [os.path.join(folder, last) for folder in folders])
        self._modules[name] = source or foreign.module(name)
        if source:
            self.start(source)
            if type(parent) is Source:
                parent.names[last] = source
        elif name.partition(".")[0] not in (*sys.stdlib_module_names, "shapegrad", "numpy"):
            run.unknown_calls += 1  # it may not be installed

    def _source(self, name: str, stems: list[str]) -> Source | None:
        for stem in stems:
            for path in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if source := self.source(name, os.path.normpath(path)):
                    return source
        folder = next(filter(os.path.isdir, stems), None)
        if folder is None or name in sys.stdlib_module_names:
            return None
        return Source(name, os.path.join(folder, "__init__.py"), _EMPTY, self.load, True)

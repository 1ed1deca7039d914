"""Which files of a project a document imports, and which programs lead to it.

The sizes in a model's file mostly come from the script that trains it, so that is followed too.
"""

import ast
import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mypy.find_sources import InvalidSourceList, create_source_list
from mypy.fscache import FileSystemCache
from mypy.modulefinder import BuildSource
from mypy.options import Options

from shapegrad._check.files import Files
from shapegrad._check.programs import import_roots, path_of, shown

_MAX_NEIGHBOURS = 500
_MAX_PROGRAMS = 3


class Project:
    """It is the present folder, and its paths are spelt as mypy shows them."""

    def __init__(self, document: BuildSource, options: Options, files: Files) -> None:
        self._document, self._options, self._files = document, options, files
        self._imports = functools.cache(self._find_imports)

    def programs(self) -> list[BuildSource]:
        """The document, and the nearest files that import it and that nothing else imports."""
        neighbours = self._neighbours()
        found, programs = [path_of(self._document)], []
        for path in found:
            name = Path(path).parent.name if Path(path).stem == "__init__" else Path(path).stem
            importers = [
                x
                for x in neighbours
                if self._may_import(x, name) and x != path and path in self._imports(x)[0]
            ]
            found += [x for x in importers if x not in found]
            programs += [path] if not importers and path != found[0] else []
        programs.sort(key=lambda path: Path(path).name.startswith("test"))
        return [self._document, *map(self._source, programs[:_MAX_PROGRAMS])]

    def imported_by(self, programs: list[BuildSource]) -> list[str]:
        """The programs' own files, and those that they import, directly or not."""
        found = list(map(path_of, programs))
        for path in found:
            found += [x for x in self._imports(path)[0] if x not in found]
        return found

    def imports_shapegrad(self, path: str) -> bool:
        return self._imports(path)[1]

    def _may_import(self, path: str, name: str) -> bool:
        """This is much quicker than parsing the file."""
        text = self._files.text(path) or ""
        return name in text and bool(
            re.search(rf"(?m)^(\s*|.*(import|from)\b.*)\b{re.escape(name)}\b", text)
        )

    def _neighbours(self) -> list[str]:
        """The files in the document's folder and those above it, and one level down from each."""
        root, found = Path.cwd(), dict[str, None]()
        own = Path(path_of(self._document)).absolute().parents
        for folder in [x for x in own if x.is_relative_to(root)] or own[:1]:
            for pattern in ("*.py", "[!.]*/*.py"):
                with contextlib.suppress(OSError):
                    found |= dict.fromkeys(shown(str(x)) for x in sorted(folder.glob(pattern)))
        return list(found)[:_MAX_NEIGHBOURS]

    def _source(self, path: str) -> BuildSource:
        return self._document if path == path_of(self._document) else source_of(path, self._options)

    def _find_imports(self, path: str) -> tuple[list[str], bool]:
        """The project's files that it imports, and whether it imports shapegrad."""
        roots, found = import_roots(self._source(path), self._options), dict[str, None]()
        tree = self._files.tree(path)
        uses_shapegrad = tree is None and "shapegrad" in (self._files.text(path) or "")
        for level, parts in _imported_names(tree):
            if not level and parts[:1] == ["shapegrad"]:
                uses_shapegrad = True
                continue
            package = os.path.join(os.path.dirname(path), *[os.pardir] * (level - 1))
            for folder in [package] if level else roots:
                stems = [os.path.join(folder, *parts[: n + 1]) for n in range(len(parts))]
                for stem in stems + [package] * bool(level):
                    files = map(shown, (f"{stem}.py", os.path.join(stem, "__init__.py")))
                    found |= {x: None for x in files if self._files.text(x) is not None}
        return list(found), uses_shapegrad


def source_of(path: str, options: Options, disk: FileSystemCache | None = None) -> BuildSource:
    try:
        return create_source_list([path], options, disk)[0]
    except InvalidSourceList:  # its folder has an `__init__.py`, but no name for a package
        return BuildSource(path, Path(path).stem, None, os.path.dirname(os.path.abspath(path)))


def _imported_names(tree: ast.Module | None) -> Iterator[tuple[int, list[str]]]:
    """The number of dots before each name that may be a module, and the parts of that name."""
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import):
            yield from ((0, x.name.split(".")) for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, x.name]) for x in node.names)

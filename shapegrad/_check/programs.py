"""Following each checked file that leads to shapegrad."""

import ast
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from mypy.build import State
from mypy.modulefinder import BuildSource, mypy_path
from mypy.options import Options

from shapegrad._check.cache import Cache
from shapegrad._check.files import Files
from shapegrad._follow.findings import Report


def path_of(source: BuildSource) -> str:
    return shown(source.path or "<string>")


def shown(path: str) -> str:
    """As mypy shows it."""
    return os.path.normpath(path).removeprefix(os.path.join(os.getcwd(), ""))


def users_of_shapegrad(
    sources: Sequence[BuildSource], graph: Mapping[str, State]
) -> list[BuildSource]:
    importers = defaultdict(list)
    for module, state in graph.items():
        for imported in (*state.dependencies, *state.suppressed):
            importers["shapegrad" if _is_ours(imported) else imported].append(module)
    found, waiting = set[str](), ["shapegrad"]
    while waiting:
        new = set(importers[waiting.pop()]) - found
        found |= new
        waiting += new
    return [x for x in sources if x.module in found and _is_program(x)]


def likely_users(sources: Sequence[BuildSource], files: Files) -> list[BuildSource]:
    """A guess from their text, for the time before mypy has found their imports."""
    texts = [(x, files.text(path_of(x)) or "") for x in sources if _is_program(x)]
    return [x for x, text in texts if re.search(r"(import|from) shapegrad", text)]


def import_roots(source: BuildSource, options: Options) -> list[str]:
    """The folders in which a program's own modules are looked for."""
    folders = [os.path.dirname(path_of(source)), source.base_dir or "", ""]
    folders += [*mypy_path(), *options.mypy_path]
    return list(dict.fromkeys(shown(os.path.abspath(x)) if x else "." for x in folders))


def _is_program(source: BuildSource) -> bool:
    return not _is_ours(source.module) and not path_of(source).endswith(".pyi")


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "shapegrad"


_Key: TypeAlias = tuple[str, str, list[str], bool]  # what a report depends on, beside the files


class Programs:
    def __init__(self, options: Options, files: Files, lists_shapes: bool) -> None:
        self._options, self._files, self._lists_shapes = options, files, lists_shapes
        self._is_cached = options.incremental and options.cache_dir != os.devnull
        self._cache = Cache(options.cache_dir if self._is_cached else None, files)

    def reports(self, sources: Sequence[BuildSource]) -> list[Report]:
        """A report for each program, and for each trial of code that none of them reaches."""
        keys = map(self._key, sources)
        return with_trials([self._cache.read(key) or self._followed(key) for key in keys])

    @contextlib.contextmanager
    def prepared(self, sources: Sequence[BuildSource]) -> Iterator[None]:
        """While mypy runs in the block, a second process puts their reports in the cache."""
        can_fork = self._is_cached and hasattr(os, "fork") and (os.cpu_count() or 1) > 1
        missing = [key for key in map(self._key, sources) if can_fork and not self._cache.read(key)]
        child = os.fork() if missing else None
        if child == 0:
            try:
                for key in missing:
                    self._followed(key)
            finally:
                os._exit(0)  # whatever went wrong, the parent meets it again and says so
        try:
            yield
        finally:
            if child:
                os.waitpid(child, 0)

    def _key(self, source: BuildSource) -> _Key:
        roots = import_roots(source, self._options)
        return source.module, path_of(source), roots, self._lists_shapes

    def _followed(self, key: _Key) -> Report:
        from shapegrad._follow.entries import follow  # which takes longer than reading the cache
        from shapegrad._follow.importer import Importer

        module, path, roots, lists_shapes = key
        read = set()

        def tree_of(path: str) -> ast.Module | None:
            read.add(path)
            return self._files.tree(path)

        report = follow(Importer(roots, tree_of), module, path, lists_shapes)
        self._cache.write(key, read, report)
        return report


def with_trials(found: list[Report]) -> list[Report]:
    entered = {x for report in found for x in report.entered}
    return found + [trial for x in found for key, trial in x.trials.items() if key not in entered]

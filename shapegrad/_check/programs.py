"""Following each checked file that leads to shapegrad."""

import ast
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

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
    programs = [x for x in sources if x.module in found and not _is_ours(x.module)]
    return [x for x in programs if not path_of(x).endswith(".pyi")]


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "shapegrad"


def reports(
    sources: Sequence[BuildSource], options: Options, files: Files, lists_shapes: bool
) -> list[Report]:
    """A report for each program, and for each trial of code that none of them reaches."""
    is_cached = options.incremental and options.cache_dir != os.devnull
    cache = Cache(options.cache_dir if is_cached else None, files)
    found = []
    for source in sources:
        folders = [
            os.path.dirname(path_of(source)),
            source.base_dir or "",
            "",
            *mypy_path(),
            *options.mypy_path,
        ]
        roots = list(dict.fromkeys(shown(os.path.abspath(x)) if x else "." for x in folders))
        key = source.module, path_of(source), roots, lists_shapes
        found.append(cache.read(key) or _followed(key, files, cache))
    return with_trials(found)


def with_trials(found: list[Report]) -> list[Report]:
    entered = {x for report in found for x in report.entered}
    return found + [trial for x in found for key, trial in x.trials.items() if key not in entered]


def _followed(key: tuple[str, str, list[str], bool], files: Files, cache: Cache) -> Report:
    from shapegrad._follow.entries import follow  # which takes longer than reading the cache
    from shapegrad._follow.importer import Importer

    module, path, roots, lists_shapes = key
    read = set()

    def tree_of(path: str) -> ast.Module | None:
        read.add(path)
        return files.tree(path)

    report = follow(Importer(roots, tree_of), module, path, lists_shapes)
    cache.write(key, read, report)
    return report

"""The type of each tensor in a file, from whichever checker knows more of it."""

import ast
from collections.abc import Iterator, Sequence

from mypy.build import BuildResult
from mypy.modulefinder import BuildSource

from shapegrad._check.files import Files
from shapegrad._check.guesses import states_shapes
from shapegrad._check.programs import path_of
from shapegrad._follow.findings import Description, Report, Site
from shapegrad.mypy import _listing

_MAX_SHOWN = 4  # of the types that one assignment gives


def tensors(
    built: BuildResult, source: BuildSource, reports: Sequence[Report], files: Files
) -> dict[Site, list[Description]]:
    path = path_of(source)
    typed: dict[Site, list[Description]] = {}
    for x, options in _listing.tensors(built, source.module):
        if x.end_line is not None and x.end_column is not None:
            site = Site(path, x.line, x.column, x.end_line, x.end_column)
            typed.setdefault(site, [Description(*parts) for parts in options])
    followed: dict[Site, list[Description]] = {}
    for report in reports:
        for site, seen in report.tensors.items():
            if site.path == path:
                followed.setdefault(site, []).extend(seen)
    # Without annotations mypy guesses, so there the follower wins a tie.
    both = (typed, followed) if states_shapes(files.text(path) or "") else (followed, typed)
    return {
        site: list(dict.fromkeys(min((x[site] for x in both if site in x), key=_vagueness)))
        for site in sorted(typed | followed)
    }


def _vagueness(options: Sequence[Description]) -> int:
    return max(text.count("?") + 8 * text.count("...") for text in map(str, options))


def listing(
    built: BuildResult, source: BuildSource, reports: Sequence[Report], files: Files
) -> Iterator[str]:
    """The lines of `--shapes`."""
    path, found = path_of(source), tensors(built, source, reports, files)
    assigned: dict[tuple[int, str], dict[Description, None]] = {}
    for target in sorted(targets(files.tree(path)), key=lambda x: Site.of(path, x)):
        if options := found.get(Site.of(path, target)):
            key = target.lineno, ast.unparse(target)
            assigned.setdefault(key, {}).update(dict.fromkeys(options))
    for (line, name), seen in assigned.items():
        shown = [*map(str, seen)][:_MAX_SHOWN] + ["..."] * (len(seen) > _MAX_SHOWN)
        yield f"{path}:{line}: {name}: {' | '.join(shown)}"


def targets(tree: ast.AST | None) -> list[ast.Name | ast.Attribute]:
    """The names and attributes that are assigned to, but for the variables of comprehensions."""
    nodes = list(ast.walk(tree)) if tree else []
    inner = {x for n in nodes if isinstance(n, ast.comprehension) for x in ast.walk(n.target)}
    return [
        x
        for x in nodes
        if isinstance(x, ast.Name | ast.Attribute) and isinstance(x.ctx, ast.Store)
        if x not in inner
    ]

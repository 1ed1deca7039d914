"""Where following starts: a module's top level, its tests, and then what nothing has reached."""

import ast
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import shapegrad._follow.models  # noqa: F401, it registers the models
from shapegrad._core.context import changed
from shapegrad._core.status import RECORDING
from shapegrad._follow import foreign, heap, provenance, sequences
from shapegrad._follow.calls import blank, call, facts_of
from shapegrad._follow.findings import DECLARED, Cause, Definition, Report
from shapegrad._follow.functions import Function, is_generator, parameters
from shapegrad._follow.importer import Importer
from shapegrad._follow.interpreter import Following
from shapegrad._follow.paths import Exit, Raised, set_aside
from shapegrad._follow.scopes import Source
from shapegrad._follow.state import MAX_STEPS, OutOfSteps, run, site_of
from shapegrad._follow.values import Unknown, is_whole
from shapegrad.nn._module import Module

_TOTAL_STEPS = 3 * MAX_STEPS  # for all the entry points of one module
_TRIAL_STEPS = 60_000
_MAX_PARAMETER_SETS = 8
_VAGUE = re.compile(
    r"\b(Tensor(?!\[)|Any\w*|Dyn|int|str|Path|object|Module|Callable|NDArray|ndarray)\b"
)


def follow(importer: Importer, name: str, path: str, lists_shapes: bool = False) -> Report:
    """Follows a module as a program."""
    for clear in (run.restart, heap.clear, provenance.clear, foreign.clear):
        clear()
    run.lists_shapes = lists_shapes
    if source := importer.source(name, path):
        source.names["__name__"] = "__main__"
        with Following():
            _enter(lambda: importer.start(source), MAX_STEPS)
            _follow_the_rest(source)
    return run.report


def _follow_the_rest(source: Source) -> None:
    functions = [x for x in run.functions if x.scope.source is source]
    classes = [x for x in run.classes if facts_of(x)[0].path == source.path]
    if os.path.basename(source.path).startswith("test"):
        _enter(lambda: source.load(source, "conftest", 0), _TRIAL_STEPS)
    shared = [x for x in run.functions if x.scope.source.name == "conftest"]
    fixtures = {x.name: x for x in shared + functions if "fixture" in _marks(x)}
    for test in functions:
        _test(test, [], fixtures)
    for cls in classes:
        _test_class(cls, fixtures)
    for cls in reversed(classes):  # since the later ones make the earlier
        facts = facts_of(cls)[0]
        if issubclass(cls, Module) and not facts.instances:
            _trial((facts.path, facts.node.lineno), functools.partial(_make_and_call, cls), True)
    for cls in reversed(classes):
        for instance in facts_of(cls)[0].instances[:1]:
            for function in list(vars(cls).values()):
                _try_function(function, [instance], source)
    for function in reversed(functions):
        _try_function(function, [], source)


def _enter(act: Callable[[], object], steps: int) -> None:
    run.limit, run.path, run.calls = min(run.steps + steps, _TOTAL_STEPS), "", []
    run.quiet = run.summaries = 0
    run.emptied.clear()  # a method that nothing calls is not tried at the time that it is meant for
    try:
        with changed(grad_mode=RECORDING):
            act()
    except Raised as raised:
        set_aside(raised)
    except Exit:
        pass
    except OutOfSteps as stop:
        cause = Cause(stop.args[0], "following stopped here, at its limit of steps")
        if cause.site.path:
            run.report.operations.setdefault(cause.site, set()).add(cause)


def _marks(function: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for name, args in function.attributes.get("pytestmark", ()):
        found.setdefault(name, []).append(args)
    return found


def _test(test: Any, given: list[Any], fixtures: dict[str, Function]) -> None:
    if type(test) is not Function or not test.name.startswith("test"):
        return
    marks = _marks(test)
    is_patching = re.search(r"monkeypatch|mocker|\bpatch[(.]", ast.unparse(test.node))
    if is_patching or marks.keys() & {"skip", "skipif", "xfail"}:
        run.report.entered.add(test.definition)
        return
    start = heap.mark()

    def run_once(chosen: Sequence[dict[str, Any]]) -> None:
        values = {name: x for case in chosen for name, x in case.items()}
        call(test, given, _requested(test, len(given), values, fixtures))

    tables = [list(_cases(*args[:2])) for args in marks.get("parametrize", ())]
    for chosen in itertools.islice(itertools.product(*tables), _MAX_PARAMETER_SETS):
        _enter(functools.partial(run_once, chosen), MAX_STEPS // 4)
        heap.roll_back(start)


def _cases(names: Any, rows: Any) -> Iterator[dict[str, Any]]:
    names = [x.strip() for x in names.split(",")] if isinstance(names, str) else names
    is_known = (
        isinstance(rows, tuple | list | range)
        and is_whole(rows)
        and isinstance(names, tuple | list)
    )
    for row in rows[:_MAX_PARAMETER_SETS] if is_known else [None]:
        values = [row] if is_known and len(names) == 1 else row
        yield dict(zip(names, values, strict=False)) if isinstance(values, tuple | list) else {}


def _requested(
    function: Function, skipped: int, values: dict[str, Any], fixtures: dict[str, Function]
) -> dict[str, Any]:
    """The arguments that pytest gives."""
    names = [
        x.arg for x in parameters(function.node.args)[skipped:] if x.arg not in function.defaults
    ]
    for name in names:
        if name not in values:
            values[name] = Unknown(_cause(function, f"the fixture {name} is not followed"))
            if fixture := fixtures.get(name):
                made = call(fixture, [], _requested(fixture, 0, values, fixtures))
                values[name] = sequences.any_item(made) if is_generator(fixture.node) else made
    return {name: values[name] for name in names}


def _test_class(cls: Any, fixtures: dict[str, Function]) -> None:
    node = facts_of(cls)[0].node
    is_test = "Test" in cls.__name__ + "".join(map(ast.unparse, node.bases))
    if not is_test or issubclass(cls, Module | tuple) or node.decorator_list:  # which may skip it
        return
    instance = blank(cls)
    for name in ("setUp", "setup_method"):
        if type(prepare := getattr(cls, name, None)) is Function:
            _enter(functools.partial(call, prepare, [instance], _free(prepare, 1)), _TRIAL_STEPS)
    for test in vars(cls).values():
        _test(test, [instance], fixtures)


def _cause(function: Function, text: str) -> Cause:
    node = function.node
    site = site_of(function.scope.source.path, node)
    return Cause(site._replace(end_line=node.lineno, end_column=node.col_offset + 1), text)


def _free(function: Function, skipped: int) -> dict[str, Any]:
    """An unknown for each parameter that has no default."""
    free = {}
    for x in parameters(function.node.args)[skipped:]:
        if x.arg not in function.defaults:
            why = f"nothing that is followed calls {function.name}(), so {x.arg} is not known"
            is_declared = x.annotation and _states_sizes(x.annotation, function.scope.source.tree)
            cause = DECLARED if is_declared else _cause(function, why)
            free[x.arg] = Unknown(cause, x.arg, is_stable=True, is_free=True)
    return free


def _states_sizes(annotation: ast.expr, module: ast.Module) -> bool:
    words = ast.unparse(annotation)
    for x in module.body:
        if isinstance(x, ast.AnnAssign) and x.value and ast.unparse(x.target) == words:
            words = ast.unparse(x.value)  # an alias
    return not _VAGUE.search(words)


def _call_freely(function: Function, given: list[Any]) -> Any:
    free = _free(function, len(given))
    only = [free.pop(x.arg) for x in function.node.args.posonlyargs[len(given) :] if x.arg in free]
    return call(function, [*given, *only], free)


def _make_and_call(cls: Any) -> None:
    initializer = cls.__init__
    if type(initializer) is Function:
        instance = blank(cls)
        facts_of(cls)[0].instances.append(instance)
        _call_freely(initializer, [instance])
    else:
        fields = getattr(cls, "__dataclass_fields__", {})
        instance = call(cls, [], {name: run.unknown() for name in fields if not hasattr(cls, name)})
    forward: object = type(instance).__call__ if isinstance(instance, Module) else None
    if type(forward) is Function:
        _call_freely(forward, [instance])


def _try_function(function: Any, given: list[Any], source: Source) -> None:
    if type(function) is not Function or _marks(function):
        return
    reports = [run.report, *run.report.trials.values()]
    if not any(function.definition in report.entered for report in reports):
        is_loud = function.name == "__call__" or function.name not in _names_read(source.tree)
        # The trial leaves out a decorator's wrapper, which may turn recording on or off.
        before = run.doubts_recording
        run.doubts_recording |= function.is_wrapped
        _trial(function.definition, lambda: _call_freely(function, given), is_loud)
        run.doubts_recording = before


@functools.lru_cache(maxsize=1)
def _names_read(tree: ast.Module) -> set[str]:
    """A function that is named somewhere but was not called may be guarded, or meant to fail."""
    return {
        x.id if isinstance(x, ast.Name) else x.attr
        for x in ast.walk(tree)
        if isinstance(x, ast.Name | ast.Attribute)
    }


def _trial(tried: Definition, act: Callable[[], object], is_loud: bool) -> None:
    """Tries code on unknown arguments. What it finds counts only if no real call turns up."""
    main, run.report = run.report, Report()
    _enter(act, _TRIAL_STEPS)
    # A default of `None` often stands for an argument that every caller gives.
    run.report.findings = [
        x for x in run.report.findings if is_loud and "NoneType" not in x.message
    ]
    main.trials[tried], run.report = run.report, main

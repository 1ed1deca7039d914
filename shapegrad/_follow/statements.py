"""Executing statements."""

import ast
import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._follow import (
    arrays,
    attributes,
    classes,
    comparisons,
    handlers,
    misuse,
    operators,
    sequences,
    subscripts,
)
from shapegrad._follow.calls import call
from shapegrad._follow.conditions import choose, maybe, nothing, truth
from shapegrad._follow.expressions import OPERATORS, assign, defaults_of, evaluate, evaluate_all
from shapegrad._follow.findings import AFTER_MISTAKE, Cause
from shapegrad._follow.functions import Function
from shapegrad._follow.loops import for_each, repeat
from shapegrad._follow.paths import Break, Continue, Exit, Raised, Return, set_aside, target_of
from shapegrad._follow.scopes import Scope, Source
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, SCALARS, Array, Size, Unknown

_handled: list[Raised] = []  # what a bare `raise` raises


def execute(block: Sequence[ast.stmt], scope: Scope) -> None:
    for node in block:
        run.node = node
        run.spend()
        if not hasattr(node, "body"):
            run.report.reached.setdefault((run.path, node.lineno, node.end_lineno or 0), run.steps)
        try:
            _EXECUTORS.get(type(node), _unfollowed)(node, scope)
        except Raised as raised:
            # An entry point goes on after a mistake, to find those that do not depend on it.
            # Not in a loop's summary, where what the mistake left unknown would then hide it.
            is_entry = not run.summaries and not any(path for path, _ in run.calls)
            if not is_entry or not raised.finding or target_of(raised):
                raise
            set_aside(raised)
            _unfollowed(node, scope, AFTER_MISTAKE)
        except Exception:
            run.report.failures.append(
                f"{scope.source.path}:{node.lineno}: {traceback.format_exc()}"
            )
            run.node = node
            _unfollowed(node, scope)


def _unfollowed(node: Any, scope: Scope, cause: Cause | None = None) -> None:
    """Whatever the statement would have assigned is unknown."""
    cause = cause or run.cause("this statement could not be followed")
    for x in ast.walk(node):
        match x:
            case ast.Name(id=name, ctx=ast.Store()) | ast.MatchAs(name=str(name)):
                scope.write(name, Unknown(cause))
            case (
                ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.MatchStar(name=str(name))
            ):
                scope.write(name, Unknown(cause))
            case ast.Attribute(value=ast.Name(id=name), attr=attr, ctx=ast.Store()):
                attributes.put_plainly(scope.read(name), attr, Unknown(cause))


def _assign(node: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
    match node:
        case ast.Assign([ast.Tuple(sizes)], ast.Attribute(ast.Name(name), "shape")):
            if type(x := scope.read(name)) is Array and ast.Starred not in map(type, sizes):
                arrays.learn_rank(x, len(sizes))
    if node.value is not None:
        value = evaluate(node.value, scope)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            try:
                assign(target, value, scope)
            except Raised as raised:
                advice = type(target) is ast.Tuple and misuse.values_alone(node.value, value)
                if raised.finding and advice:
                    raised.finding.message += f"; {advice}"
                raise


def _augmented(node: ast.AugAssign, scope: Scope) -> None:
    target, name = node.target, OPERATORS[type(node.op)]

    def result(old: Any) -> Any:
        operand, run.node = evaluate(node.value, scope), node
        return operators.in_place(name, old, operand)

    if isinstance(target, ast.Name):
        return assign(target, result(scope.read(target.id)), scope)
    owner = evaluate(target.value, scope)
    if isinstance(target, ast.Attribute):
        return attributes.put(owner, target.attr, result(attributes.get(owner, target.attr)))
    key = evaluate(target.slice, scope)
    return subscripts.put(owner, key, result(subscripts.get(owner, key)))


def _delete(node: ast.Delete, scope: Scope) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            scope.delete(target.id)
        elif isinstance(target, ast.Subscript):
            subscripts.delete(evaluate(target.value, scope), evaluate(target.slice, scope))
        elif isinstance(target, ast.Attribute):
            attributes.put_plainly(evaluate(target.value, scope), target.attr, MISSING)


def _then(block: Sequence[ast.stmt], scope: Scope) -> Callable[[], None]:
    return functools.partial(execute, block, scope)


def _if(node: ast.If, scope: Scope) -> None:
    choose(evaluate(node.test, scope), _then(node.body, scope), _then(node.orelse, scope))


def _for(node: ast.For, scope: Scope) -> None:
    def turn(item: Any) -> None:
        assign(node.target, item, scope)
        execute(node.body, scope)

    for_each(sequences.items(evaluate(node.iter, scope)), turn, _then(node.orelse, scope))


def _while(node: ast.While, scope: Scope) -> None:
    def end() -> None:
        execute(node.orelse, scope)
        raise Break

    def turn() -> None:
        choose(evaluate(node.test, scope), nothing, end)
        execute(node.body, scope)

    repeat(turn)


def _leave(exit: Exit) -> None:
    raise exit


def _raise(node: ast.Raise, scope: Scope) -> None:
    if node.exc is None and _handled:
        raise _handled[-1]
    error = evaluate(node.exc, scope) if node.exc else run.unknown()
    raise Raised(call(error) if isinstance(error, type) else error, is_guard=True)


def _assert(node: ast.Assert, scope: Scope) -> None:
    """One about sizes that is sure to fail is a shape mistake. Any other is a guard."""
    reads = run.shape_reads
    holds = truth(evaluate(node.test, scope))
    about_sizes = run.shape_reads != reads or any(
        isinstance(x, ast.Mod) or (isinstance(x, ast.Name) and _is_axis(scope.read(x.id)))
        for x in ast.walk(node.test)
    )
    finding, run.node = None, node
    if holds is False and about_sizes and not run.summaries:
        finding = run.finding(
            f"assert: {ast.unparse(node.test)} is false{_sides(node.test, scope)}"
        )
    choose(holds, nothing, lambda: _leave(Raised(AssertionError(), finding, is_guard=not finding)))


def _is_axis(x: object) -> bool:
    return isinstance(x, Size) and x.is_axis


def _sides(test: ast.expr, scope: Scope) -> str:
    """The values of a comparison whose sides only read."""
    if not isinstance(test, ast.Compare) or any(isinstance(x, ast.Call) for x in ast.walk(test)):
        return ""
    values = [evaluate(side, scope) for side in (test.left, *test.comparators)]
    is_shown = all(
        isinstance(x, int) or (isinstance(x, tuple) and all(isinstance(n, int) for n in x))
        for x in values
    )
    return f": the sides are {' and '.join(map(str, values))}" * is_shown


def _try(node: ast.Try, scope: Scope) -> None:
    def handler(clause: ast.ExceptHandler) -> handlers.Handler:
        def act(raised: Raised) -> None:
            if clause.name:
                scope.write(clause.name, raised.value)
            _handled.append(raised)
            try:
                execute(clause.body, scope)
            finally:
                _handled.pop()

        return handlers.Handler(evaluate(clause.type, scope) if clause.type else BaseException, act)

    try:
        handlers.attempt(
            _then(node.body, scope), [*map(handler, node.handlers)], _then(node.orelse, scope)
        )
    except Exit:
        execute(node.finalbody, scope)
        raise
    execute(node.finalbody, scope)


def _with(node: ast.With, scope: Scope, position: int = 0) -> None:
    if position == len(node.items):
        return execute(node.body, scope)
    item = node.items[position]

    def body(value: Any) -> None:
        if item.optional_vars:
            assign(item.optional_vars, value, scope)
        _with(node, scope, position + 1)

    return handlers.within(evaluate(item.context_expr, scope), node, item, body)


def _match(node: ast.Match, scope: Scope) -> None:
    subject = evaluate(node.subject, scope)

    def from_case(position: int) -> None:
        if position < len(node.cases):
            case, rest = node.cases[position], functools.partial(from_case, position + 1)

            def guarded() -> None:
                holds = evaluate(case.guard, scope) if case.guard else True
                choose(holds, _then(case.body, scope), rest)

            choose(_matches(case.pattern, subject, scope), guarded, rest)

    from_case(0)


def _matches(pattern: ast.pattern, x: Any, scope: Scope) -> Any:
    match pattern:
        case ast.MatchValue(value=value):
            return comparisons.compare("eq", x, evaluate(value, scope))
        case ast.MatchSingleton(value=constant):
            return comparisons.identical(x, constant)
        case ast.MatchOr(patterns=options):
            return comparisons.some(_matches(option, x, scope) for option in options)
        case ast.MatchAs(pattern=inner, name=name):
            scope.write(name or "<ignored>", x)
            return inner is None or _matches(inner, x, scope)
        case ast.MatchSequence() | ast.MatchMapping() if type(x) in SCALARS:
            return False
        case ast.MatchSequence(patterns=parts) if isinstance(x, tuple | list):
            count = sequences.length(x)
            if isinstance(count, int) and ast.MatchStar not in map(type, parts):
                pairs = zip(parts, sequences.spelled(x), strict=False)
                return count == len(parts) and comparisons.every(_matches(*p, scope) for p in pairs)
        case ast.MatchClass(cls=cls, patterns=[], kwd_patterns=[]):
            return call(scope.read("isinstance"), [x, evaluate(cls, scope)])
    misuse.doubt_classes(x)
    _unfollowed(pattern, scope)
    return maybe()


def _decorated(node: Any, make: Callable[[], Any], scope: Scope) -> None:
    decorators = [(x, evaluate(x, scope)) for x in node.decorator_list]
    run.node = node
    made = original = make()
    for run.node, decorator in reversed(decorators):
        made = call(decorator, [made])
    if type(original) is Function:
        original.is_wrapped = made is not original
    scope.write(node.name, made)


def _function(node: ast.FunctionDef, scope: Scope) -> None:
    def make() -> Function:
        made = Function(
            node, scope, defaults_of(node.args, scope), functools.partial(execute, node.body)
        )
        if scope.parent is None:
            run.functions.append(made)
        return made

    _decorated(node, make, scope)


def _class(node: ast.ClassDef, scope: Scope) -> None:
    def make() -> Any:
        bases, body = evaluate_all(node.bases, scope), scope.inner(is_class=True)
        is_open = any(evaluate(x.value, scope) is not classes.Ignored for x in node.keywords)
        execute(node.body, body)
        run.node = node
        made = classes.make_class(node, bases, body.names, is_open)
        body.made_class = made if isinstance(made, type) else None
        return made

    _decorated(node, make, scope)


def _redirect(node: ast.Global | ast.Nonlocal, scope: Scope) -> None:
    outer = [x for x in scope.outwards()[1:] if not x.is_class]
    for name in node.names if outer else ():
        holders = [x for x in outer if name in x.names] if isinstance(node, ast.Nonlocal) else []
        scope.owners[name] = holders[0] if holders else outer[-isinstance(node, ast.Global)]


def _import(node: ast.Import, scope: Scope) -> None:
    source = scope.source
    for alias in node.names:
        module, first = source.load(source, alias.name, 0), alias.name.partition(".")[0]
        scope.write(
            alias.asname or first, module if alias.asname else source.load(source, first, 0)
        )


def _import_from(node: ast.ImportFrom, scope: Scope) -> None:
    module = scope.source.load(scope.source, node.module or "", node.level)
    for alias in node.names:
        run.node = node
        if alias.name != "*":
            found = attributes.get(module, alias.name, error=ImportError)
            scope.write(alias.asname or alias.name, found)
        elif type(module) is Source:
            scope.source.starred += module.starred
            wanted = module.names.get("__all__", [name for name in module.names if name[0] != "_"])
            for name in (x for x in sequences.items(wanted) if isinstance(x, str)):
                scope.write(name, attributes.get(module, name))
        else:
            scope.source.starred.append(module)


_EXECUTORS: dict[type, Callable[[Any, Scope], object]] = {
    ast.Expr: lambda node, scope: evaluate(node.value, scope),
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Pass: lambda node, scope: None,
    ast.If: _if,
    ast.For: _for,
    ast.While: _while,
    ast.Break: lambda node, scope: _leave(Break()),
    ast.Continue: lambda node, scope: _leave(Continue()),
    ast.Return: lambda node, scope: _leave(Return(node.value and evaluate(node.value, scope))),
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: _try,
    ast.With: _with,
    ast.Match: _match,
    ast.FunctionDef: _function,
    ast.AsyncFunctionDef: _function,
    ast.ClassDef: _class,
    ast.Global: _redirect,
    ast.Nonlocal: _redirect,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
}

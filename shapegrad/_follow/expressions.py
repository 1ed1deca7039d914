"""Evaluating expressions, and assigning to targets."""

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import (
    attributes,
    comparisons,
    heap,
    hidden_sizes,
    listing,
    misuse,
    operators,
    sequences,
    subscripts,
)
from shapegrad._follow.calls import call
from shapegrad._follow.conditions import check_single, choose, maybe, negated, nothing
from shapegrad._follow.functions import Function, parameters
from shapegrad._follow.joins import settled
from shapegrad._follow.loops import for_each, keep_count
from shapegrad._follow.scopes import Scope
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    OTHERS,
    Array,
    Doubt,
    Fork,
    Several,
    Stream,
    Unknown,
    is_concrete,
    is_huge,
)
from shapegrad._rules.symbols import UNKNOWN_FLOAT

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow"},
    **{ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.BitXor: "xor"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def evaluate(node: Any, scope: Scope) -> Any:
    kind = type(node)
    if kind is ast.Name:
        run.node = node
        value = scope.read(node.id)
    elif kind is ast.Constant:
        return run.unknown("this is too large", is_data=True) if is_huge(node.value) else node.value
    elif kind in _EVALUATORS:
        value = _EVALUATORS[kind](node, scope)
    else:
        run.node = node
        return run.unknown("this kind of expression is not followed")
    if run.lists_shapes:
        listing.record(node, value)
    return value


def evaluate_all(nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
    """The values of a display or of arguments, with what each `*` gives."""
    values = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += sequences.spelled(sequences.listed(evaluate(node.value, scope)))
        else:
            values.append(evaluate(node, scope))
    return values


def _attribute(node: ast.Attribute, scope: Scope) -> Any:
    owner = evaluate(node.value, scope)
    run.node = node
    return attributes.get(owner, node.attr)


def _call(node: ast.Call, scope: Scope) -> Any:
    if isinstance(node.func, ast.Attribute):
        owner = evaluate(node.func.value, scope)
        run.node = node
        function = attributes.method(owner, node.func.attr)
    elif isinstance(node.func, ast.Name) and node.func.id in _OF_THE_SCOPE and not node.args:
        return _OF_THE_SCOPE[node.func.id](scope)
    else:
        function = evaluate(node.func, scope)
    args, kwargs = evaluate_all(node.args, scope), dict[str, Any]()
    for keyword in node.keywords:
        value = evaluate(keyword.value, scope)
        kwargs |= {keyword.arg: value} if keyword.arg else _entries(value)
    run.node = node
    if type(function) is Unknown and function.name in ("exec", "eval"):
        _forget_names(scope.source.names)
    return call(function, args, kwargs)


def _super(scope: Scope) -> Any:
    receiver = MISSING
    for outer in scope.outwards():
        if outer.made_class and receiver is not MISSING:
            cls = receiver if isinstance(receiver, type) else type(receiver)
            if issubclass(cls, outer.made_class):
                return attributes.Super(outer.made_class, receiver)
        receiver = receiver if outer.receiver is MISSING else outer.receiver
    return run.unknown("super() is not known here")


def _forget_names(names: dict[str, Any]) -> None:
    for name, value in list(names.items()):
        if name != "__name__" and isinstance(
            value, int | float | tuple | list | dict | Value | Array
        ):
            heap.assign(names, name, run.unknown("code that is not followed may have changed this"))


_OF_THE_SCOPE: dict[str, Callable[[Scope], Any]] = {
    "super": _super,
    "globals": lambda scope: scope.source.names,
}


def _entries(x: Any) -> dict[Any, Any]:
    """What `**x` gives."""
    x = settled(x)
    if isinstance(x, dict):
        return x
    return {
        OTHERS: x.derived() if type(x) is Unknown else run.unknown("these entries are not known")
    }


def _dict(node: ast.Dict, scope: Scope) -> Any:
    entries: dict[Any, Any] = heap.new({})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is not None:
            subscripts.put(entries, evaluate(key, scope), evaluate(value, scope))
        else:
            subscripts.update(entries, _entries(evaluate(value, scope)))
    return entries


def as_set(items: Sequence[Any]) -> set[Any]:
    unsure = [x for x in items if not comparisons.is_key(x)]
    rest = [Several(sequences.any_item(unsure), sequences.any_index())] if unsure else []
    return heap.new({*filter(comparisons.is_key, items), *rest})


def _binary(node: ast.BinOp, scope: Scope) -> Any:
    left, right = evaluate(node.left, scope), evaluate(node.right, scope)
    run.node = node
    return operators.binary(OPERATORS[type(node.op)], left, right)


def _unary(node: ast.UnaryOp, scope: Scope) -> Any:
    x = evaluate(node.operand, scope)
    run.node = node
    return (
        negated(x) if isinstance(node.op, ast.Not) else operators.unary(OPERATORS[type(node.op)], x)
    )


def _boolean(node: ast.BoolOp, scope: Scope, position: int = 0) -> Any:
    x = evaluate(node.values[position], scope)
    if position + 1 == len(node.values):
        return x
    sides = [lambda: _boolean(node, scope, position + 1), lambda: settled(x)]
    return choose(x, *(sides if isinstance(node.op, ast.And) else sides[::-1]))


def _compare(node: ast.Compare, scope: Scope) -> Any:
    left, results = evaluate(node.left, scope), []
    for op, operand in zip(node.ops, node.comparators, strict=True):
        right = evaluate(operand, scope)
        run.node = node
        if isinstance(op, ast.Is | ast.IsNot):
            result = comparisons.identical(left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            result = comparisons.contains(right, left)
        elif left is UNKNOWN_FLOAT and _is_coin(node, right):
            result = maybe(
                Fork(frozenset({True, False}), Doubt.CONDITION, run.cause("this is random"))
            )
        else:
            result = comparisons.compare(OPERATORS[type(op)], left, right)
        results.append(negated(result) if isinstance(op, ast.IsNot | ast.NotIn) else result)
        if results[-1] is False:
            return False
        left = right
    return results[0] if len(results) == 1 else comparisons.every(results)


def _is_coin(node: ast.Compare, chance: object) -> bool:
    """As `random.random() < 0.5` is, each side of which is taken sooner or later."""
    match node:
        case ast.Compare(
            ast.Call(ast.Attribute(attr="random" | "rand"), []), [ast.Lt() | ast.Gt()]
        ):
            return isinstance(chance, float) and 0 < chance < 1
    return False


def _conditional(node: ast.IfExp, scope: Scope) -> Any:
    then, otherwise = (functools.partial(evaluate, x, scope) for x in (node.body, node.orelse))
    return choose(evaluate(node.test, scope), then, otherwise)


def _subscript(node: ast.Subscript, scope: Scope) -> Any:
    x, key = evaluate(node.value, scope), evaluate(node.slice, scope)
    run.node = node
    is_of_a_pair = type(node.slice) is ast.Constant and type(key) is int and key in (0, 1)
    if is_of_a_pair and not run.quiet and (advice := misuse.values_alone(node.value, x)):
        run.report.remarks.add(run.cause(f"[{key}] indexes the first axis here: {advice}"))
    return subscripts.get(x, key)


def _slice(node: ast.Slice, scope: Scope) -> slice:
    return slice(*(x and evaluate(x, scope) for x in (node.lower, node.upper, node.step)))


def _text(node: ast.JoinedStr, scope: Scope) -> Any:
    parts = [evaluate(part, scope) for part in node.values]
    if all(isinstance(part, str) for part in parts) and not is_huge(text := "".join(parts)):
        return text
    return run.unknown("this text is not known", is_data=True)


def _formatted(node: ast.FormattedValue, scope: Scope) -> Any:
    x = settled(evaluate(node.value, scope))
    spec = evaluate(node.format_spec, scope) if node.format_spec else ""
    if isinstance(x, Value) and spec != "" and node.conversion == -1:
        run.node = node.value
        check_single("format", x)
    is_short = (
        isinstance(spec, str) and len(spec) <= 3 and spec.endswith("d") and isinstance(x, int)
    )
    is_plain = isinstance(x, int | str) and is_concrete(x) and node.conversion == -1
    return format(x, spec) if is_plain and (is_short or spec == "") else None


def _template(node: Any, scope: Scope) -> Any:
    """A t-string evaluates its expressions, and leaves the formatting to whoever takes it."""
    for part in node.values:
        for x in () if isinstance(part, ast.Constant) else (part.value, part.format_spec):
            if x is not None:
                evaluate(x, scope)
    run.node = node
    return run.unknown("a template string is not followed")


def _comprehension(node: Any, scope: Scope) -> Any:
    inner = scope.inner(is_comprehension=True)
    is_dict = isinstance(node, ast.DictComp)
    made: Any = heap.new({} if is_dict else Stream() if isinstance(node, ast.GeneratorExp) else [])

    def emit() -> None:
        if is_dict:
            subscripts.put(made, evaluate(node.key, inner), evaluate(node.value, inner))
        else:
            heap.append(made, evaluate(node.elt, inner))

    def loop(level: int) -> Sequence[Any]:
        clause = node.generators[level]

        def filtered(position: int) -> None:
            if position < len(clause.ifs):
                choose(
                    evaluate(clause.ifs[position], inner), lambda: filtered(position + 1), nothing
                )
            elif level + 1 < len(node.generators):
                loop(level + 1)
            else:
                emit()

        def turn(item: Any) -> None:
            assign(clause.target, item, inner)
            filtered(0)

        found = sequences.items(evaluate(clause.iter, inner if level else scope))
        for_each(found, turn)
        return found

    found = loop(0)
    if not is_dict and len(node.generators) == 1 and not node.generators[0].ifs:
        keep_count(made, found)
    return as_set(made) if isinstance(node, ast.SetComp) else made


def defaults_of(declared: ast.arguments, scope: Scope) -> dict[str, Any]:
    names = [x.arg for x in parameters(declared)]
    last = len(names) - len(declared.kwonlyargs)
    nodes = [None] * (last - len(declared.defaults)) + declared.defaults + declared.kw_defaults
    return {name: evaluate(x, scope) for name, x in zip(names, nodes, strict=True) if x}


def _lambda(node: ast.Lambda, scope: Scope) -> Function:
    return Function(
        node, scope, defaults_of(node.args, scope), functools.partial(evaluate, node.body)
    )


def _named(node: ast.NamedExpr, scope: Scope) -> Any:
    value = evaluate(node.value, scope)
    assign(node.target, value, next(x for x in scope.outwards() if not x.is_comprehension))
    return value


def _yield(node: ast.Yield | ast.YieldFrom, scope: Scope) -> Any:
    value = evaluate(node.value, scope) if node.value else None
    for item in sequences.listed(value) if isinstance(node, ast.YieldFrom) else [value]:
        (scope.on_yield or (lambda _: None))(item)
    return run.unknown("what a generator is sent is not followed")


def assign(target: Any, value: Any, scope: Scope) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        stars = [at for at, x in enumerate(target.elts) if isinstance(x, ast.Starred)]
        count, run.node = len(target.elts), target
        counts = (stars[0], count - stars[0] - 1) if stars else (count, None)
        for part, item in zip(target.elts, sequences.unpack(value, *counts), strict=True):
            assign(part.value if isinstance(part, ast.Starred) else part, item, scope)
        return
    if run.lists_shapes:
        listing.record(target, value)
    if isinstance(target, ast.Name):
        hidden_sizes.name_after(target, value)
        scope.write(target.id, value)
        return
    owner = evaluate(target.value, scope)
    if isinstance(target, ast.Attribute):
        run.node = target
        attributes.put(owner, target.attr, value)
    else:
        subscripts.put(owner, evaluate(target.slice, scope), value)


_EVALUATORS: dict[type, Callable[[Any, Scope], Any]] = {
    ast.Attribute: _attribute,
    ast.Call: _call,
    ast.Tuple: lambda node, scope: tuple(evaluate_all(node.elts, scope)),
    ast.List: lambda node, scope: heap.new(evaluate_all(node.elts, scope)),
    ast.Set: lambda node, scope: as_set(evaluate_all(node.elts, scope)),
    ast.Dict: _dict,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.JoinedStr: _text,
    ast.FormattedValue: _formatted,
    ast.Lambda: _lambda,
    ast.NamedExpr: _named,
    **dict.fromkeys([ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp], _comprehension),
    **dict.fromkeys([ast.Yield, ast.YieldFrom], _yield),
}
if sys.version_info >= (3, 14):
    _EVALUATORS[ast.TemplateStr] = _template

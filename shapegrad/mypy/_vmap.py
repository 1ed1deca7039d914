"""Hooks for the function that `vmap` gives, and for the gradients that such a function returns.

Its type holds `f`, and the axes as literals. A call takes the mapped axis from the arguments,
checks the call of `f` for one example, and puts the axis into the result.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from mypy import nodes
from mypy.nodes import Expression, TempNode
from mypy.typeops import bind_self, make_simplified_union
from mypy.types import CallableType, Instance, NoneType, TupleType, Type, get_proper_type

from shapegrad._rules import mapped_axes
from shapegrad._rules.mapped_axes import MappedShape
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Hook, NotUnderstood
from shapegrad.mypy._codec import ANY, Codec, as_base, number_of, read_dim, read_shape
from shapegrad.mypy._inner_call import InnerCall, is_written_out, transform_hook
from shapegrad.mypy._joins import widened
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, infer, joined
from shapegrad.mypy._sizes import Reader
from shapegrad.mypy._trees import is_module, items_of, map_leaves

MAPPED = f"{_names.SIGNATURES}.Mapped"
MAPPED_LAYER = f"{_names.SIGNATURES}.MappedLayer"
_BATCHED = f"{_names.SIGNATURES}.BatchedGradients"
# From a shape, an axis, and a name for messages, to the new shape.
_Change: TypeAlias = Callable[[Pattern, int, str], Pattern]

_NOTE = " (for one example of vmap)"


def axes_type(written: Expression | None, read: Reader, codec: Codec) -> Type:
    """`in_axes` or `out_axes`, as literals, `None` and tuples. Anything else is unknown."""
    if written is None:
        return codec.write_dim(0)
    expression = unwrapped(written)
    binding = read.bindings.only(expression) if isinstance(expression, nodes.NameExpr) else None
    if binding and isinstance(binding.value, nodes.TupleExpr):
        expression = binding.value
    if isinstance(expression, nodes.TupleExpr | nodes.ListExpr) and is_written_out(expression):
        entries = expression.items
    elif (items := items_of(read.type_of(expression))) is not None:
        entries = [TempNode(x) for x in items]
    elif isinstance(read.type_of(expression), NoneType):
        return NoneType()
    else:
        axis = read.size(expression) if read.is_int(expression) else DYN
        return codec.write_dim(axis if isinstance(axis, int) else DYN)
    return codec.write_record("builtins.tuple", [axes_type(x, read, codec) for x in entries])


def _call(inner: InnerCall) -> Type:
    (f, in_axes, out_axes), (positional, keywords) = inner.type_arguments(MAPPED), inner.arguments()
    entries = items_of(in_axes)
    if entries is not None and len(entries) != len(positional):
        inner.mistakes.append(mapped_axes.wrong_count(_shown(in_axes), len(positional)))
        entries = [ANY] * len(positional)
    axes, first = _Axes(inner), inner.codec.write_dim(0)
    pairs = enumerate(zip(positional, entries or [in_axes] * len(positional), strict=True))
    examples = [axes.argument(at, x, entry) for at, (x, entry) in pairs]
    named = {x: axes.example(y, first, f"keyword argument [{x!r}]") for x, y in keywords.items()}
    size: Dim = DYN
    with inner.checking():
        size = mapped_axes.common_size(axes.mapped) if axes.mapped else DYN
    size = read_dim(inner.codec.write_dim(size))  # an axis of a whole shape `S` has no name
    is_right = not inner.mistakes
    result = inner.result(f, examples, named)
    if is_right and inner.mistakes and not str(error := inner.mistakes[0]).endswith(_NOTE):
        error.args = (f"{error}{_NOTE}",) if "shape" in str(error) else error.args
    return axes.stacked(result, out_axes, size, "the result")


class _Axes:
    def __init__(self, inner: InnerCall) -> None:
        self.inner, self.codec = inner, inner.codec
        self.mapped: list[MappedShape] = []

    def argument(self, position: int, given: Expression, entry: Type) -> Expression:
        typ, path = self.inner.read.type_of(given), f"argument {position}"
        if isinstance(typ, Instance) and _axis(entry) is not None:
            if as_base(typ, "numpy.ndarray"):
                self.inner.mistakes.append(mapped_axes.not_a_tensor(path))
                return TempNode(ANY)
            if is_module(typ) or number_of(typ):
                self.inner.mistakes.append(mapped_axes.not_mappable(position, typ.type.name))
        return self.example(given, entry, path)

    def example(self, given: Expression, entry: Type, path: str) -> Expression:
        if isinstance(get_proper_type(entry), NoneType):
            return self.inner.changed(given)
        if items_of(entry) is None:
            return self.inner.changed(given, lambda typ: self._unstacked(typ, entry, path))
        typ = self._unstacked(self.inner.read.type_of(given), entry, path)
        return TempNode(typ if items_of(typ) is not None else ANY, context=given)

    def _unstacked(self, tree: Type, entry: Type, path: str) -> Type:
        def without(axis: int, path: str, shape: Shape) -> Shape:
            place = mapped_axes.in_axis(path, shape, axis)
            return (*shape[:place], *shape[place + 1 :])

        def change(shape: Pattern, axis: int, path: str) -> Pattern:
            rest, longest = infer(without, axis, path, shape), shape.cases()[-1]
            if -len(longest) <= axis < len(longest):
                self.mapped.append(MappedShape(path, longest, axis % len(longest)))
            return rest

        return self._along(tree, entry, path, change)

    def stacked(self, tree: Type, entry: Type, size: Dim, path: str) -> Type:
        def inserted(axis: int, path: str, shape: Shape) -> Shape:
            place = mapped_axes.out_axis(path, shape, axis)
            return (*shape[:place], size, *shape[place:])

        def change(shape: Pattern, axis: int, path: str) -> Pattern:
            if axis == 0 and shape.has_unknown_rank and size != DYN:
                return joined(Pattern((size,)), shape)
            return infer(inserted, axis, path, shape)

        return self._along(tree, entry, path, change, is_result=True)

    def _along(
        self, tree: Type, entry: Type, path: str, change: _Change, is_result: bool = False
    ) -> Type:
        """The tree, with the shape of each tensor changed along its axis in `entry`."""
        if isinstance(get_proper_type(entry), NoneType):
            return tree
        tree = tree if is_result else widened(get_proper_type(tree))
        if (items := items_of(tree)) is not None:
            own = items_of(entry)
            entries = [entry] * len(items) if own is None else own
            entries = entries if len(entries) == len(items) else [ANY] * len(items)
            changed = [
                self._along(x, entries[at], f"{path}[{at}]", change, is_result)
                for at, x in enumerate(items)
            ]
            return self.codec.write_record("builtins.tuple", changed)
        axis, known = _axis(entry), len(self.mapped)
        changed_tree = map_leaves(
            tree, lambda leaf: self._leaf(leaf, axis, path, change, is_result), self._is_shapeless
        )
        if len(self.mapped) > known + 1:  # they are the members of a union, which need not agree
            del self.mapped[known:]
        return changed_tree

    def _leaf(
        self, leaf: Type, axis: int | None, path: str, change: _Change, is_result: bool
    ) -> Type:
        shape = ANY_SHAPE
        if x := self.codec.read_tensor(leaf):
            with self.inner.checking():
                shape = ANY_SHAPE if axis is None else change(x.shape, axis, path)
            return self.codec.write_tensor(replace(x, shape=shape))
        if not as_base(leaf, _names.GRADIENTS):
            return leaf
        leading = _leading_axes(leaf)
        room = len(leading.items) + is_result
        if axis is not None and 0 <= axis < room and not leading.has_unknown_rank:
            shape = change(leading, axis, f"{path}[a parameter]")
        if not shape.items:
            return self.codec.instance(_names.GRADIENTS)
        return self.codec.instance(_BATCHED, self.codec.write_shape(shape))

    def _is_shapeless(self, leaf: Type) -> bool:
        if x := self.codec.read_tensor(leaf):
            return x.shape == ANY_SHAPE
        return not as_base(leaf, _names.GRADIENTS)


def _axis(entry: Type) -> int | None:
    axis = read_dim(entry)
    return axis if isinstance(axis, int) else None


def _shown(axes: Type) -> object:
    if (items := items_of(axes)) is not None:
        return tuple(map(_shown, items))
    return None if isinstance(get_proper_type(axes), NoneType) else read_dim(axes)


def _leading_axes(gradients: Type) -> Pattern:
    batched = as_base(gradients, _BATCHED)
    return Pattern(()) if batched is None else read_shape(batched.args[0])


def _gradient(is_optional: bool, call: Call) -> Type:
    x, codec = call.tensor(1), call.codec
    shape = joined(_leading_axes(call.receiver or ANY), x.shape)
    if call.read.bindings.assigns_items:  # `grads[w] = grads[w].mean(0)` drops the axis
        shape = ANY_SHAPE
    found = codec.write_tensor(replace(x, shape=shape, tape=codec.instance(_names.NONE_TAPE)))
    return make_simplified_union([found, NoneType()]) if is_optional else found


def _bound(call: Call) -> Type:
    """A mapped method, which has been given `self`."""
    mapped, instance = as_base(call.receiver or ANY, MAPPED), call.given(1)
    if mapped is None or instance is None or as_base(instance, _names.COMPILED):
        raise NotUnderstood
    f, in_axes, out_axes = map(get_proper_type, mapped.args)
    if isinstance(in_axes, TupleType):
        in_axes = in_axes.copy_modified(items=in_axes.items[1:])
    bound = bind_self(f, instance) if isinstance(f, CallableType) else ANY
    return mapped.copy_modified(args=[bound, in_axes, out_axes])


HOOKS: dict[str, Hook] = {
    f"{MAPPED}.__call__": transform_hook(_call),
    f"{MAPPED}.__get__": _bound,
    f"{_BATCHED}.__getitem__": functools.partial(_gradient, False),
    f"{_BATCHED}.get": functools.partial(_gradient, True),
}

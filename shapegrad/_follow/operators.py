"""Arithmetic, on numbers, sizes, containers, arrays and tensors."""

import operator
import re
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import arrays, heap, indices, library, sequences
from shapegrad._follow.calls import Model, call, is_users, unknown_result
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.paths import fail, for_each_case
from shapegrad._follow.provenance import as_tensor
from shapegrad._follow.stand_ins import as_number
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_BITS,
    MAX_ITEMS,
    Array,
    Either,
    Parts,
    Several,
    Size,
    Unknown,
    count_of,
    hidden_size,
    is_concrete,
    is_huge,
    is_size,
    is_whole,
    note_product,
    sized,
)
from shapegrad._rules.symbols import UNKNOWN_FLOAT, Polynomial, Symbolic, divide_exactly
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor

_EXACT = ("add", "sub", "mul", "floordiv")  # on sizes, these give sizes
_MAX_TERMS = 8


def operand(x: Any) -> Any:
    """An unknown that has been used as a tensor is one."""
    x = settled(x)
    return settled(as_tensor(x)) if type(x) is Unknown and "tensor" in x.memo else x


def has_tensor(x: Any) -> bool:
    return any(isinstance(option, Value) for option in options_of(x))


def binary(name: str, a: Any, b: Any) -> Any:
    """`name` is that of the special method, as in `add`."""
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _on_numbers(name, a, b)
    a, b = operand(a), operand(b)
    if type(a) is Either or type(b) is Either:
        over = library.over_cases if has_tensor(a) or has_tensor(b) else for_each_case
        return over(lambda a, b: _in_one_case(name, a, b), a, b)
    return _in_one_case(name, a, b)


def _in_one_case(name: str, a: Any, b: Any) -> Any:
    for x, other, method in ((a, b, f"__{name}__"), (b, a, f"__r{name}__")):
        if is_users(type(x)):
            found = getattr(type(x), method, None)
            if isinstance(found, Model):
                return call(found, [x, other])
            if not isinstance(x, tuple | int):
                return run.unknown()
    if isinstance(a, Value):
        return library.apply(getattr(Tensor, f"__{name}__"), [a, b])
    if isinstance(a, Gradients) or isinstance(b, Gradients):
        return _on_gradients(name, a, b)
    if isinstance(b, Value):
        if type(a) is Unknown and not a.is_data and name == "matmul":
            return binary(name, as_tensor(a), b)
        if type(a) is Array and a.shape == ():
            a = as_number(a)
        reflected = getattr(Tensor, f"__r{name}__", None)
        if type(a) is Unknown and not a.is_data:  # a tensor or a number, which come to the same
            return binary(name, as_tensor(a), b)
        return library.apply(reflected, [b, a]) if reflected else run.unknown()
    if type(a) is Array or type(b) is Array:
        function = getattr(operator, f"__{name}__")
        result = arrays.product(a, b) if name == "matmul" else arrays.elementwise(function, a, b)
        if name == "mod" and type(a) is Array:
            result.int_range = indices.remainders(indices.range_of(a), b)
        return result
    if isinstance(a, tuple | list) or isinstance(b, tuple | list):
        return _on_sequences(name, a, b)
    if type(a) is Unknown or type(b) is Unknown:
        return _on_unknowns(name, a, b)
    if isinstance(a, int | float | Symbolic) and isinstance(b, int | float | Symbolic):
        is_symbolic = isinstance(a, Symbolic) or isinstance(b, Symbolic)
        return _on_symbols(name, a, b) if is_symbolic else _on_numbers(name, a, b)
    return _on_others(name, a, b)


def _on_gradients(name: str, a: Any, b: Any) -> Any:
    """A factor decides neither which gradients there are nor their shapes, so any will do."""
    grads, other = (a, b) if isinstance(a, Gradients) else (b, a)
    method = getattr(Gradients, f"__{name}__" if grads is a else f"__r{name}__", None)
    is_known = isinstance(other, Gradients | Value | int)
    if method is None or (name == "add" and not is_known):
        return run.unknown("these gradients are not followed")
    return library.apply(method, [grads, other if is_known else 1.0])


def _on_numbers(name: str, a: Any, b: Any) -> Any:
    if name in ("pow", "lshift") and isinstance(b, int) and b > MAX_BITS and isinstance(a, int):
        return hidden_size(run.cause("this number is too large to follow"))
    try:
        result = getattr(operator, f"__{name}__")(a, b)
    except (ArithmeticError, TypeError, ValueError) as error:
        return fail(error)
    if type(result) is not int:
        return result
    if is_huge(result):
        return hidden_size(run.cause("this number is too large to follow"))
    if name == "mul" and type(a) is Size and type(b) is Size:
        note_product(a, b)
    if type(a) is Size or type(b) is Size:
        defaults = (*getattr(a, "defaults", ()), *getattr(b, "defaults", ()))
        return sized(result, tuple(dict.fromkeys(defaults))) if defaults else result
    return result


def _on_symbols(name: str, a: Any, b: Any) -> Any:
    if not (is_size(a) or type(a) is bool) or not (is_size(b) or type(b) is bool):
        return UNKNOWN_FLOAT
    a, b = (int(x) if isinstance(x, int) else x for x in (a, b))
    result: Any = None
    if name in _EXACT:
        result = getattr(operator, name)(a, b)
    elif name == "truediv":
        return UNKNOWN_FLOAT
    elif name == "mod" and b != 0 and divide_exactly(a, b) is not None:
        return 0
    elif name == "pow" and b in (0, 1, 2, 3):
        result = (1, a, a * a, a * a * a)[b]
    if isinstance(result, int) or (
        isinstance(result, Polynomial) and len(result.terms) <= _MAX_TERMS
    ):
        return result
    return hidden_size(run.cause("this number is not known"))


def _on_unknowns(name: str, a: Any, b: Any) -> Any:
    """If the result turns out to be a size, it is the one that the operands' sizes give."""
    unknowns = [x for x in (a, b) if type(x) is Unknown]
    result = Unknown(unknowns[0].cause, is_data=all(x.is_data for x in unknowns))
    if name in _EXACT and all(type(x) is Unknown or is_size(x) for x in (a, b)):
        result.memo["size"] = _on_symbols(
            name, *(x.size if type(x) is Unknown else x for x in (a, b))
        )
        if isinstance(result.memo["size"], int):  # as in `n - n`, which may be tensors
            del result.memo["size"]
    return result


def _on_sequences(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, str):
        return _on_others(name, a, b)
    sequence, other = (a, b) if isinstance(a, tuple | list) else (b, a)
    if name == "add" and isinstance(
        other, type(sequence) if type(sequence) is list else tuple | list
    ):
        items = [*a, *b]
    elif (
        name == "add" and type(other) is Unknown and (other.is_data or isinstance(sequence, tuple))
    ):
        items = [*sequences.items(a), *sequences.items(b)]
    elif name == "mul" and (is_size(other) or type(other) is bool or type(other) is Unknown):
        count = other.size if type(other) is Unknown else other
        if len(sequence) == 1 and is_whole(sequence):
            items = sequences.repeated(sequence[0], count)
        elif isinstance(count, int) and count * len(sequence) <= MAX_ITEMS:
            items = list(sequence) * count
        else:
            items = [Several(sequences.any_item(sequence), count * count_of(sequence))]
    else:
        return unknown_result("this operator", [a, b], is_data=False)
    if len(items) > MAX_ITEMS:
        items = [Several(run.unknown("this list is too long to follow"), sequences.any_index())]
    run.spend(len(items) // 50)
    if isinstance(sequence, list):
        return heap.new(items)
    return Parts(items) if Parts in (type(a), type(b)) else tuple(items)


def _on_others(name: str, a: Any, b: Any) -> Any:
    if name == "or" and isinstance(a, dict) and isinstance(b, dict):
        return heap.new(a | b)
    is_text = isinstance(a, str | bytes) or isinstance(b, str | bytes)
    is_long = name == "mul" and any(isinstance(x, int) and x > 1000 for x in (a, b))
    is_long |= name == "mod" and bool(re.search(r"\d{3}|\*", str(a)))  # a format with a width
    if not is_long and is_concrete([a, b]):
        try:
            result = getattr(operator, f"__{name}__")(a, b)
        except Exception as error:
            return fail(error)
        if not is_huge(result):
            return heap.new(result) if isinstance(result, set) else result
    return run.unknown("the result of this operator is not known", is_data=is_text)


def in_place(name: str, a: Any, b: Any) -> Any:
    a = settled(a)
    if isinstance(a, list) and name == "add":
        for item in sequences.listed(b):
            run.spend()
            heap.append(a, item)
        return a
    if is_users(type(a)) and isinstance(found := getattr(type(a), f"__i{name}__", None), Model):
        return call(found, [a, b])
    result = binary(name, a, b)
    if isinstance(a, list | set) and type(result) is type(a):
        heap.put(Kind.CONTENT, a, None, list(result))
        return a
    if isinstance(a, dict) and isinstance(result, dict):
        for key, value in result.items():
            heap.put(Kind.ITEM, a, key, value)
        return a
    if type(a) is Array:
        arrays.mark_written(a)
        return Array(a.shape, a.dtype, a.cause, a.length)
    return result


def unary(name: str, x: Any) -> Any:
    """`name` is `neg`, `pos`, `invert` or `abs`."""
    x = operand(x)
    if type(x) is Either:
        return (library.over_cases if has_tensor(x) else for_each_case)(lambda y: unary(name, y), x)
    function = getattr(operator, name)
    if isinstance(x, Value):
        return library.apply(getattr(Tensor, f"__{name}__"), [x])
    if type(x) is Array:
        return arrays.elementwise(function, x)
    if isinstance(x, int) or (isinstance(x, float) and name != "invert"):
        return function(x)
    if name == "neg" and isinstance(x, Symbolic | Unknown):
        return binary("sub", 0, x)
    if isinstance(x, Symbolic):
        return hidden_size(run.cause("this number is not known")) if is_size(x) else x
    found = getattr(type(x), f"__{name}__", None)
    if isinstance(found, Model):
        return call(found, [x])
    return unknown_result(name, [x], is_data=type(x) is Unknown and x.is_data)

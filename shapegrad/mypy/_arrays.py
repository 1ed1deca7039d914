"""The dtype of a NumPy array.

NumPy's annotations are right where an array is made, but not after arithmetic: they take a
`float32` array over an int to be `float64`. So the plugin follows an array back to its source.
"""

from mypy import nodes
from mypy.nodes import CallExpr, Expression, MemberExpr
from mypy.types import Instance, Type, get_proper_type

from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import DType, f32, f64
from shapegrad.mypy._codec import as_base, number_of
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._sizes import Reader

ARRAY = "numpy.ndarray"

_SIZES = {"floating": "f", "signedinteger": "i", "unsignedinteger": "u"}
_MAKERS = {"zeros", "ones", "empty", "eye", "identity", "loadtxt", "astype"}
_COPIERS = {"array", "asarray", "ascontiguousarray"}
_VIEWS = {"T", "reshape", "copy", "transpose", "ravel", "flatten", "squeeze", "swapaxes"}
_ELEMENTWISE = {"sin", "cos", "tanh", "exp", "log", "sqrt", "abs", "absolute", "square"}
_MAX_DEPTH = 16


def dtype_of(expression: Expression, read: Reader, depth: int = 0) -> type[DType]:
    """The dtype that `sg.tensor` gives this array, or `DType` if that is not certain."""
    expression = unwrapped(expression)
    if depth > _MAX_DEPTH:
        return DType
    stated = stated_dtype(read.type_of(expression))
    match expression:
        case CallExpr():
            return _of_call(expression, stated, read, depth + 1)
        case nodes.OpExpr(op="+" | "-" | "*" | "/" | "**" | "@"):
            sides = expression.left, expression.right
            found = {dtype_of(x, read, depth + 1) for x in sides}
            are_real = (
                as_base(read.type_of(x), ARRAY) or number_of(read.type_of(x)) for x in sides
            )
            return f64 if f64 in found and all(are_real) else DType
        case nodes.IndexExpr(base=base) if as_base(read.type_of(base), ARRAY):
            return dtype_of(base, read, depth + 1)
        case MemberExpr(name="T"):
            return dtype_of(expression.expr, read, depth + 1)
        case nodes.RefExpr():
            found_at = read.bindings.of(expression)
            variable = expression.node if isinstance(expression.node, nodes.Var) else None
            if not found_at:
                return stated if variable and not variable.is_inferred else DType
            if all(x.is_annotated for x in found_at):
                return stated
            if (binding := read.bindings.only(expression)) and binding.value:
                return dtype_of(binding.value, Reader(read.checker, depth=1), depth + 1)
    return DType


def _of_call(call: CallExpr, stated: type[DType], read: Reader, depth: int) -> type[DType]:
    callee = call.callee
    fullname, name = getattr(callee, "fullname", ""), getattr(callee, "name", "")
    if isinstance(callee, MemberExpr) and not fullname:
        receiver = read.type_of(callee.expr)
        if name in _VIEWS:
            return dtype_of(callee.expr, read, depth)
        fullname = receiver.type.fullname if isinstance(receiver, Instance) else ""
    if not fullname.startswith("numpy."):  # the user's own annotation
        return stated if isinstance(getattr(callee, "node", None), nodes.FuncDef) else DType
    if name in _MAKERS or fullname.startswith("numpy.random.") or "dtype" in call.arg_names:
        return stated
    if not call.args or any(kind.is_star() for kind in call.arg_kinds):
        return DType
    if name in _COPIERS and len(call.args) == 1:
        is_python = read.written_out(call.args[0])[1] is f32
        return f64 if is_python else dtype_of(call.args[0], read, depth)
    if name in _ELEMENTWISE and len(call.args) == 1:
        return f64 if dtype_of(call.args[0], read, depth) is f64 else DType
    kinds = [number_of(read.type_of(x)) for x in call.args]
    if name in ("linspace", "arange") and all(kinds):
        is_python = all(read.written_out(x)[1] is not DType for x in call.args)
        has_float = any(kind and kind.dtype is f32 for kind in kinds)
        return f64 if is_python and (name == "linspace" or has_float) else DType
    return stated if name in _COPIERS else DType


def stated_dtype(typ: Type) -> type[DType]:
    array = as_base(typ, ARRAY)
    dtype = as_base(array.args[-1], "numpy.dtype") if array and array.args else None
    return scalar_dtype(dtype.args[0]) if dtype and dtype.args else DType


def scalar_dtype(typ: Type) -> type[DType]:
    """The dtype for one of NumPy's scalar types."""
    element = get_proper_type(typ)
    if not isinstance(element, Instance):
        return DType
    name = {"float64": "f64", "bool": "bool_"}.get(element.type.name)
    bits = get_proper_type(element.args[0]) if element.args else None
    if element.type.name in _SIZES and isinstance(bits, Instance):
        name = _SIZES[element.type.name] + bits.type.name.removeprefix("_").removesuffix("Bit")
    return next((x for x in dtypes.CONCRETE if x.__name__ == name), DType)

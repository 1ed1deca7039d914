"""Which calls are answered by evaluating the library abstractly.

No operation or layer is named here: the plugin knows one by where it is defined.
"""

import functools
import importlib
import os
import sys
import warnings
from typing import Any

from mypy.nodes import Decorator, FuncDef, OverloadedFuncDef, SymbolNode, SymbolTableNode, TypeInfo

from shapegrad.mypy import _names
from shapegrad.mypy._call import Hook

_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
_OTHERS = "matmul neg abs invert lt le gt ge eq ne getitem iter".split()  # noqa: SIM905
# The operations that `Tensor` defines itself. It inherits the others.
OPERATORS = {
    *(f"__{name}__" for name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS)),
    *("eq", "ne", "maximum", "minimum", "matmul"),
}


@functools.cache
def library() -> Any:
    """`_operations`. It imports the library and NumPy, which code without tensors does not need."""
    # Under `python -m`, a file of the user's such as `numbers.py` would run in place of Python's.
    path, sys.path = sys.path, [x for x in sys.path if x not in ("", os.getcwd())]
    try:
        with warnings.catch_warnings(action="ignore"):  # no kernel runs, so none is missed
            return importlib.import_module("shapegrad.mypy._operations")
    finally:
        sys.path = path


def is_layer(node: SymbolNode | None) -> bool:
    if not isinstance(node, TypeInfo) or not node.fullname.startswith(_names.NN):
        return False
    return any(base.fullname == _names.BUILTIN for base in node.mro[1:]) and node.name[0] != "_"


def function_hook(fullname: str, symbol: SymbolTableNode | None) -> Hook | None:
    if symbol is None or not symbol.module_public:
        return None
    if is_layer(symbol.node):
        return lambda call: library().new_layer(call, fullname)
    is_function = isinstance(symbol.node, FuncDef | OverloadedFuncDef | Decorator)
    if is_function and fullname.startswith(
        (_names.OPERATIONS, _names.LINALG, _names.FFT, _names.NN)
    ):
        return lambda call: library().function_call(call, fullname)
    return None


def method_hook(cls: TypeInfo, name: str) -> Hook | None:
    if is_layer(cls) and name == "__call__":
        return lambda call: library().layer_call(call, cls.fullname)
    if cls.fullname == _names.METHODS or (cls.fullname == _names.TENSOR and name in OPERATORS):
        return lambda call: library().method_call(call, name)
    if cls.fullname == _names.AT and name == "__getitem__":
        return lambda call: library().selection(call)
    if cls.fullname == _names.SELECTION and name[0] != "_":
        return lambda call: library().update_call(call, name)
    return None

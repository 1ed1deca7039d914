"""Which calls are answered by evaluating the library abstractly.

No operation or layer is named here: the plugin knows one by where it is defined.
"""

import functools
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from mypy.nodes import Decorator, FuncDef, OverloadedFuncDef, SymbolNode, SymbolTableNode, TypeInfo
from mypy.types import Type

from shapegrad.mypy import _names
from shapegrad.mypy._call import Hook
from shapegrad.mypy._codec import Codec

AttributeHook: TypeAlias = Callable[[Type, Codec], Type | None]  # from the type of its owner

_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
_OTHERS = "matmul neg abs invert lt le gt ge eq ne getitem iter".split()  # noqa: SIM905
# The operations that `Tensor` defines itself. It inherits the others.
OPERATORS = {
    *(f"__{name}__" for name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS)),
    *("eq", "ne", "maximum", "minimum", "matmul"),
}
_EINOPS = {f"einops.einops.{name}" for name in ("rearrange", "reduce", "repeat", "einsum")}
_EINOPS |= {"einops.packing.pack", "einops.packing.unpack"}


@functools.cache
def resolve(fullname: str) -> Any:
    """Imports a module of the library, or a name in one."""
    # Under `python -m`, a file of the user's such as `numbers.py` would run in place of Python's.
    path, sys.path = sys.path, [x for x in sys.path if x not in ("", os.getcwd())]
    try:
        with warnings.catch_warnings(action="ignore"):  # no kernel runs, so none is missed
            return pkgutil.resolve_name(fullname)
    finally:
        sys.path = path


def library(hooks: str = "_operations") -> Any:
    """A file of hooks that imports the library and NumPy, which code without tensors can skip."""
    return resolve(f"shapegrad.mypy.{hooks}")


def is_layer(node: SymbolNode | None) -> bool:
    if not isinstance(node, TypeInfo) or not node.fullname.startswith(_names.NN):
        return False
    return any(base.fullname == _names.BUILTIN for base in node.mro[1:]) and node.name[0] != "_"


def is_distribution(node: SymbolNode | None) -> bool:
    """Whether it is one of the library's own."""
    if not isinstance(node, TypeInfo) or not node.fullname.startswith(_names.DISTRIBUTIONS):
        return False
    return node.has_base(_names.DISTRIBUTION)


def function_hook(fullname: str, symbol: SymbolTableNode | None) -> Hook | None:
    if symbol is None or not symbol.module_public:
        return None
    if is_layer(symbol.node) or fullname == _names.KV_CACHE:
        return lambda call: library().new_layer(call, fullname)
    if is_distribution(symbol.node) and fullname != _names.DISTRIBUTION:
        return lambda call: library("_distributions").new_distribution(call, fullname)
    if fullname == _names.KL_DIVERGENCE:
        return lambda call: library("_distributions").divergence(call)
    if fullname.startswith(f"{_names.INIT}."):  # each returns the very parameter that it is given
        return None
    is_function = isinstance(symbol.node, FuncDef | OverloadedFuncDef | Decorator)
    if is_function and fullname.startswith(
        (_names.OPERATIONS, _names.LINALG, _names.FFT, _names.NN)
    ):
        return lambda call: library().function_call(call, fullname)
    return None


def einops_hook(fullname: str) -> Hook | None:
    op = fullname.rpartition(".")[2]
    return (lambda call: library("_einops").call_of(call, op)) if fullname in _EINOPS else None


def method_hook(cls: TypeInfo, name: str) -> Hook | None:
    if is_layer(cls) and name == "__call__":
        return lambda call: library().layer_call(call, cls.fullname)
    if is_distribution(cls) and not name.startswith("_"):
        return lambda call: library("_distributions").method_call(call, name)
    if cls.fullname == _names.METHODS or (cls.fullname == _names.TENSOR and name in OPERATORS):
        return lambda call: library().method_call(call, name)
    if cls.fullname == _names.AT and name == "__getitem__":
        return lambda call: library().selection(call)
    if cls.fullname == _names.SELECTION and name[0] != "_":
        return lambda call: library().update_call(call, name)
    return None


def attribute_hook(cls: TypeInfo, name: str) -> AttributeHook | None:
    owner = cls.get_containing_type_info(name)
    is_property = owner and isinstance(owner.names[name].node, Decorator) and name[0] != "_"
    if is_property and is_distribution(owner):
        return lambda typ, codec: library("_distributions").attribute(typ, name, codec)
    return None

"""From the names that mypy asks about to the hooks that answer."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

from mypy.nodes import Decorator, FuncDef, SymbolNode, TypeInfo, Var
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import FunctionLike, Type

from shapegrad.mypy import (
    _annotations,
    _layers,
    _names,
    _operations,
    _signatures,
)
from shapegrad.mypy._call import Rule, SignatureContext, apply
from shapegrad.mypy._codec import Codec
from shapegrad.mypy._operations import elementwise, movement

RULES = _operations.RULES | _layers.RULES

SignatureHook = Callable[[SignatureContext], FunctionLike]


class ShapegradPlugin(Plugin):
    def get_function_signature_hook(self, fullname: str) -> SignatureHook | None:
        if rule := self._rule(fullname):
            return lambda ctx: apply(rule, ctx, self._codec())
        # A local function has a bare name, and cannot be looked up.
        is_local = "." not in fullname
        return self._solved if is_local or _has_tensors(self._node(fullname)) else None

    def get_method_signature_hook(self, fullname: str) -> SignatureHook | None:
        class_name, _, name = fullname.rpartition(".")
        cls = self._node(class_name)
        if not isinstance(cls, TypeInfo):
            return self._solved if "@" in class_name else None
        owner = cls.get_containing_type_info(name)
        if owner is None:
            return None
        if rule := self._rule(f"{owner.fullname}.{name}"):
            return lambda ctx: apply(rule, ctx, self._codec())
        return self._solved if _has_tensors(owner.names[name].node) else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname == _names.SEQUENTIAL:
            return lambda ctx: _layers.new_sequential(ctx, self._codec())
        return None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        return self._transposed if fullname == f"{_names.TENSOR}.T" else None

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname in _annotations.HOOKED:
            return lambda ctx: _annotations.analyze(fullname, ctx, self._codec())
        return None

    def get_class_decorator_hook_2(self, fullname: str) -> Callable[[ClassDefContext], bool] | None:
        if fullname == _names.MARKER:
            return lambda ctx: _annotations.set_overloads_aside(ctx, set(RULES))
        return None

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        """mypy's cache is valid only for the rules that filled it."""
        return _fingerprint()

    def _rule(self, fullname: str) -> Rule | None:
        owner, _, name = fullname.rpartition(".")
        if owner in (_names.TENSOR, _names.ELEMENTWISE) and fullname not in RULES:
            is_elementwise = isinstance(self._node(f"{_names.ELEMENTWISE}.{name}"), FuncDef)
            return elementwise.unary(name) if is_elementwise else None
        return RULES.get(fullname)

    def _solved(self, ctx: SignatureContext) -> FunctionLike:
        return _signatures.solve(ctx, self._codec())

    def _transposed(self, ctx: AttributeContext) -> Type:
        codec = self._codec()
        x = codec.read_tensor(ctx.type)
        return ctx.default_attr_type if x is None else codec.write_tensor(movement.reversed_axes(x))

    def _codec(self) -> Codec:
        return Codec(self.lookup_fully_qualified)

    def _node(self, fullname: str) -> SymbolNode | None:
        symbol = self.lookup_fully_qualified(fullname)
        return None if symbol is None else symbol.node


def _has_tensors(node: SymbolNode | None) -> bool:
    """Only the first plugin to claim a name is asked, so other code must be left alone."""
    if isinstance(node, TypeInfo):
        initialiser = node.get("__init__")
        return node.has_base(_names.MODULE) or bool(initialiser and _has_tensors(initialiser.node))
    return isinstance(node, FuncDef | Decorator | Var) and _signatures.mentions_tensors(node.type)


@functools.cache
def _fingerprint() -> str:
    package = Path(__file__).parent.parent
    sources = sorted(
        path for folder in ("mypy", "_rules") for path in package.glob(f"{folder}/**/*.py")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

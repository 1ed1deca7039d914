"""From the names that mypy asks about to the hooks that answer."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mypy.checker import TypeChecker
from mypy.nodes import PlaceholderNode, SymbolNode, TypeAlias, TypeInfo, Var
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    MethodContext,
    MethodSigContext,
    Plugin,
    ReportConfigContext,
)
from mypy.plugins.default import DefaultPlugin
from mypy.semanal import SemanticAnalyzer
from mypy.semanal_shared import has_placeholder
from mypy.typeanal import TypeAnalyser
from mypy.types import FunctionLike, TupleType, Type, get_proper_type

from shapegrad._rules.dtypes import real_of
from shapegrad.mypy import (
    _annotations,
    _batches,
    _choices,
    _containers,
    _conversions,
    _derivatives,
    _hooks,
    _imports,
    _loader,
    _markers,
    _modules,
    _names,
    _preparing,
    _rewording,
    _signatures,
    _subclasses,
    _tapes,
    _totals,
    _transformed,
    _vmap,
)
from shapegrad.mypy._apply import apply
from shapegrad.mypy._call import Hook, SignatureContext
from shapegrad.mypy._codec import ANY, ARITHMETIC, Codec, as_base, is_any, is_instance
from shapegrad.mypy._patterns import infer
from shapegrad.mypy._relevance import may_concern_tensors


def _arithmetic(fullname: str) -> Hook:
    return lambda call: call.codec.write_dim(ARITHMETIC[fullname](call.size(0), call.size(1)))


# The calls that are about types themselves. `_hooks` finds the operations and the layers.
HOOKS = {
    **_tapes.HOOKS,
    **_derivatives.HOOKS,
    **_vmap.HOOKS,
    **_containers.HOOKS,
    **_batches.HOOKS,
    **_loader.HOOKS,
    **{name: _arithmetic(name) for name in ARITHMETIC},
    f"{_names.MODULE}.__call__": _modules.any_module,
}

SignatureHook = Callable[[SignatureContext], FunctionLike]
MethodSignatureHook = Callable[[MethodSigContext], FunctionLike]


class ShapegradPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        _imports.follow_library(options)
        self._is_expanding = False  # an alias, for which mypy is about to ask for a hook again
        self._unrelated: set[str] = set()

    def get_function_signature_hook(self, fullname: str) -> SignatureHook | None:
        if hook := self._function_hook(fullname):
            return functools.partial(self._hooked, hook)
        if (of_einops := _hooks.einops_hook(fullname)) and self._node(_names.TENSOR):
            return lambda ctx: apply(of_einops, ctx, self._codec(), takes_unpacked=True)
        node = self._node(fullname)
        if hook := _subclasses.constructor(node):
            return functools.partial(self._hooked, hook)
        # A local function has a bare name, and cannot be looked up.
        is_local = "." not in fullname
        return self._function if is_local or may_concern_tensors(node) else None

    def get_method_signature_hook(self, fullname: str) -> MethodSignatureHook | None:
        if fullname == _markers.CALL:
            return _markers.hide_arguments
        if fullname in _choices.GROWING:
            return lambda ctx: _choices.grown(ctx, self._codec())
        hook = self._method_hook(fullname)
        if hook is None or not fullname.endswith(".__call__"):
            return hook
        return lambda ctx: _choices.either(ctx, self._codec()) or hook(ctx)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        if fullname == _conversions.FORMAT:
            return lambda ctx: _conversions.in_format(ctx, self._codec())
        return _markers.run if fullname == _markers.CALL else None

    def _method_hook(self, fullname: str) -> SignatureHook | None:
        class_name, _, name = fullname.rpartition(".")
        if fullname == f"{_names.COMPILED}.__call__":  # which has the type of the user's function
            return self._solved
        if fullname == f"{_names.COMPILED}.__get__":
            return _signatures.bind_compiled
        cls = self._node(class_name)
        if not isinstance(cls, TypeInfo):
            return self._solved if "@" in class_name else None
        owner = cls.get_containing_type_info(name)
        if owner is None:
            return None
        # A layer's hook is under its own name, even if a base that it shares has the method.
        for base in cls.mro[: cls.mro.index(owner) + 1]:
            if hook := HOOKS.get(f"{base.fullname}.{name}") or _hooks.method_hook(base, name):
                return functools.partial(self._hooked, hook)
        return self._solved if may_concern_tensors(owner.names[name].node) else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname in _containers.VARIADIC:
            return lambda ctx: _containers.new_container(fullname, ctx, self._codec())
        if transform := _transformed.TRANSFORMS.get(fullname):
            return lambda ctx: _transformed.made(transform, ctx, self._codec())
        if fullname == _transformed.PARTIAL:
            otherwise = DefaultPlugin(self.options).get_function_hook(fullname)
            return lambda ctx: _transformed.partial(ctx, otherwise, self._codec())
        if op := _conversions.FUNCTIONS.get(fullname):
            return lambda ctx: _conversions.in_function(op, ctx, self._codec())
        if fullname == "builtins.abs":  # which reads the annotation of `__abs__`, past its hook
            return lambda ctx: self._made_real(ctx.default_return_type) or ctx.default_return_type
        return _totals.summed if fullname == _totals.SUM else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if fullname == f"{_names.TENSOR}.T":
            return self._transposed
        if fullname in (f"{_names.TENSOR}.real", f"{_names.TENSOR}.imag"):
            return lambda ctx: self._made_real(ctx.type) or ctx.default_attr_type
        if fullname == f"{_names.TENSOR}.shape":
            return self._shape
        class_name, _, name = fullname.rpartition(".")
        if class_name == _names.STACKED:
            return lambda ctx: _loader.field(ctx, name, self._codec())
        cls = self._node(class_name)
        if hook := isinstance(cls, TypeInfo) and _hooks.attribute_hook(cls, name):
            return functools.partial(self._attribute, hook)
        if isinstance(cls, TypeInfo) and cls.is_named_tuple and class_name.startswith("shapegrad."):
            return functools.partial(_field, cls.metadata["namedtuple"]["fields"], name)
        symbol = cls.get(name) if isinstance(cls, TypeInfo) and cls.defn.type_vars else None
        if symbol is not None and _annotations.has_arithmetic(symbol.type):
            return lambda ctx: _annotations.normalised(ctx.default_attr_type, self._codec())
        return None

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname in _annotations.HOOKED:
            return functools.partial(self._annotated, fullname)
        if fullname == "builtins.str":
            return self._string
        if fullname in self._unrelated:  # mypy asks about every name in every annotation
            return None
        node = self._node(fullname)
        if _hooks.is_layer(node) or _hooks.is_distribution(node):
            return functools.partial(self._annotated, fullname)
        if isinstance(node, TypeAlias) and node.no_args and is_instance(node.target, _names.TENSOR):
            return functools.partial(self._annotated, _names.TENSOR)  # as after `Image = Tensor`
        if isinstance(node, TypeAlias) and may_concern_tensors(node):
            is_own_question, self._is_expanding = self._is_expanding, False
            return None if is_own_question else functools.partial(self._annotated, None)
        if not isinstance(node, PlaceholderNode):
            self._unrelated.add(fullname)
        return None

    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        base = self._node(fullname)
        is_ours = isinstance(base, TypeInfo) and any(
            map(base.has_base, (_names.MODULE, _names.TENSOR, _names.DISTRIBUTION))
        )
        return _annotations.let_sizes_join if is_ours else None

    def get_class_decorator_hook_2(self, fullname: str) -> Callable[[ClassDefContext], bool] | None:
        if fullname == _names.MARKER:
            return _amend_class
        return None

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        """mypy's cache is valid only for the code that filled it."""
        return _fingerprint()

    def _function_hook(self, fullname: str) -> Hook | None:
        if not fullname.startswith("shapegrad."):
            return None
        symbol = self.lookup_fully_qualified(fullname)
        return HOOKS.get(fullname) or _hooks.function_hook(fullname, symbol)

    def _string(self, ctx: AnalyzeTypeContext) -> Type:
        """mypy begins each module by declaring its `__name__`, under this spelling of `str`."""
        assert isinstance(ctx.api, TypeAnalyser)
        codec, written = self._codec(), ctx.type
        if written.name == "__builtins__.str" and isinstance(ctx.api.api, SemanticAnalyzer):
            _preparing.schedule(ctx.api.api.cur_mod_node, codec)
        return ctx.api.analyze_type_with_type_info(
            codec.instance("builtins.str").type, written.args, written, written.empty_tuple_index
        )

    def _function(self, ctx: SignatureContext) -> FunctionLike:
        """A variable may be another name for an operation, as after `z = sg.zeros`."""
        variable = getattr(getattr(ctx.context, "callee", None), "node", None)
        name = ctx.default_signature.name
        for module in ("shapegrad", _names.NN) if isinstance(variable, Var) and name else ():
            original = self._node(f"{module}.{name}")
            declared: Type | None = getattr(original, "type", None)
            typ = get_proper_type(declared)
            signatures = [str(x) for x in typ.items] if isinstance(typ, FunctionLike) else []
            hook = original and self._function_hook(original.fullname)
            if hook and str(ctx.default_signature) in signatures:
                return self._hooked(hook, ctx)
        return self._solved(ctx)

    def _annotated(self, fullname: str | None, ctx: AnalyzeTypeContext) -> Type:
        assert isinstance(ctx.api, TypeAnalyser)
        assert isinstance(ctx.api.api, SemanticAnalyzer)
        _rewording.watch(ctx.api.api.errors)
        if fullname is None:  # an alias, whose arguments may complete some arithmetic
            self._is_expanding = True
            typ = ctx.api.visit_unbound_type(ctx.type)
            is_final = (
                not ctx.type.args or has_placeholder(typ) or has_placeholder(get_proper_type(typ))
            )
            return typ if is_final else _annotations.normalised(typ, self._codec())
        return _annotations.analyze(fullname, ctx, self._codec())

    def _hooked(self, hook: Hook, ctx: SignatureContext) -> FunctionLike:
        _rewording.watch(ctx.api.msg.errors)
        assert isinstance(ctx.api, TypeChecker)
        if ctx.api.tree.fullname.startswith("shapegrad."):  # the library is not run to check itself
            return ctx.default_signature
        return apply(hook, ctx, self._codec())

    def _solved(self, ctx: SignatureContext) -> FunctionLike:
        _rewording.watch(ctx.api.msg.errors)
        return _signatures.solve(ctx, self._codec())

    def _attribute(self, hook: _hooks.AttributeHook, ctx: AttributeContext) -> Type:
        assert isinstance(ctx.api, TypeChecker)
        is_library = ctx.api.tree.fullname.startswith("shapegrad.")
        return (None if is_library else hook(ctx.type, self._codec())) or ctx.default_attr_type

    def _shape(self, ctx: AttributeContext) -> Type:
        """Even a shape of which nothing is known is a tuple."""
        is_unknown = is_any(ctx.default_attr_type)
        return (
            self._codec().instance("builtins.tuple", ANY) if is_unknown else ctx.default_attr_type
        )

    def _transposed(self, ctx: AttributeContext) -> Type:
        codec = self._codec()
        if (x := codec.read_tensor(ctx.type)) is None:
            return ctx.default_attr_type
        return codec.write_tensor(replace(x, shape=infer(lambda shape: shape[::-1], x.shape)))

    def _made_real(self, typ: Type) -> Type | None:
        codec = self._codec()
        if not as_base(typ, _names.TENSOR) or (x := codec.read_tensor(typ)) is None:
            return None
        return codec.write_tensor(replace(x, dtype=real_of(x.dtype)))

    def _codec(self) -> Codec:
        return Codec(self.lookup_fully_qualified)

    def _node(self, fullname: str) -> SymbolNode | None:
        symbol = self.lookup_fully_qualified(fullname)
        return None if symbol is None else symbol.node


def _amend_class(ctx: ClassDefContext) -> bool:
    if ctx.cls.fullname == _names.MODULE:
        _modules.make_callable(ctx)
        return True
    own = {x.rpartition(".")[2] for x in HOOKS if x.startswith(_names.TENSOR)}
    return _annotations.set_overloads_aside(ctx, own | _hooks.OPERATORS)


@functools.cache
def _fingerprint() -> str:
    sources = sorted(Path(__file__).parent.parent.glob("*/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _field(fields: list[str], name: str, ctx: AttributeContext) -> Type:
    """In a named tuple that an operation gave, the items say more than the class's arguments."""
    if name in fields and isinstance(ctx.type, TupleType):
        return ctx.type.items[fields.index(name)]
    return ctx.default_attr_type

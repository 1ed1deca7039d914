"""Sizes that a module fixes, though their type is `int`: constants, attributes and defaults.

They are worked out before the module is checked, and kept as one hidden symbol. That symbol is
part of the module's interface, so it reaches importers through mypy's cache, and a new value makes
mypy check them again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression, MemberExpr, MypyFile, NameExpr, TypeInfo, Var
from mypy.types import CallableType, Instance, TupleType, Type, TypeVarType, get_proper_type
from mypy.typevars import fill_typevars

from shapegrad._rules import symbols
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy._annotations import is_size_variable
from shapegrad.mypy._bindings import Binding, bindings, is_self, is_variable
from shapegrad.mypy._codec import ANY, Codec, is_any, read_dim
from shapegrad.mypy._internals import set_fullname
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._statements import walk

_SYMBOL = "__shapegrad_sizes__"
_HAS_TENSORS = "<tensors>"
_OPERATORS = {
    "+": symbols.add,
    "-": symbols.subtract,
    "*": symbols.multiply,
    "//": symbols.floor_divide,
}
_MAX_BITS = 40


def arithmetic(expression: Expression, size: Callable[[Expression], Dim]) -> Dim | None:
    """The value of a number or of an operator on sizes, or `None` for any other expression."""
    match expression:
        case nodes.IntExpr():
            return expression.value
        case nodes.UnaryExpr(op="-"):
            return symbols.subtract(0, size(expression.expr))
        case nodes.OpExpr(op=op, left=left, right=right) if op in _OPERATORS:
            return _OPERATORS[op](size(left), size(right))
        case nodes.OpExpr(op="**" | "<<" | ">>" | "%" as op, left=left, right=right):
            a, b = size(left), size(right)
            if op == "%":
                return a % b if isinstance(a, int) and isinstance(b, int) and b else DYN
            if not isinstance(b, int) or not 0 <= b <= _MAX_BITS:
                return DYN
            if op == "**":
                return (
                    DYN if isinstance(a, int) and a >> _MAX_BITS > 0 else symbols.product([a] * b)
                )
            return (symbols.multiply if op == "<<" else symbols.floor_divide)(a, 2**b)
        case nodes.CallExpr(callee=NameExpr(fullname="builtins.min" | "builtins.max") as callee):
            numbers = [x for x in map(size, expression.args) if isinstance(x, int)]
            if (
                len(numbers)
                == expression.arg_kinds.count(nodes.ARG_POS)
                == len(expression.args)
                > 1
            ):
                return min(numbers) if callee.name == "min" else max(numbers)
    return None


def has_tensors(tree: MypyFile) -> bool:
    """Whether the module imports shapegrad, itself or through the modules that it imports."""
    return _stored(tree, _HAS_TENSORS) is not None


def has_numbers(checker: TypeChecker, module: str) -> bool:
    """Whether the module fixes a size, or imports one."""
    tree = checker.modules.get(module)
    if tree is None or not has_tensors(tree):
        return False
    homes = {module, *((x.fullname or "").rpartition(".")[0] for x in tree.names.values())}
    tables = (_table(checker.modules[x]) for x in homes if x in checker.modules)
    return any(not is_any(typ) for table in tables if table for typ in table.arg_types)


def record(checker: TypeChecker, codec: Codec, with_tensors: bool) -> None:
    tree, recorder = checker.tree, _Recorder(checker, codec, with_tensors)
    table: dict[str, Type] = {_HAS_TENSORS: ANY} if with_tensors else {}
    for name, found in bindings(tree).by_name.items():
        for binding in found:
            if (owner := binding.owner) is not None:
                # An override hides the entry of a base, whatever its own value is.
                is_override = any(name in base.names for base in owner.mro[1:])
                if typ := ANY if is_override else recorder.attribute(owner, name):
                    table[f"{owner.fullname}.{name}"] = typ
            elif binding.target.fullname == f"{tree.fullname}.{name}" and (
                typ := recorder.value(binding.target, binding)
            ):
                table[binding.target.fullname] = typ
    for x in size_defaults(tree):
        table[x.key] = recorder.value(x.value, None) or ANY
    if table:
        kinds, function = [nodes.ARG_NAMED] * len(table), codec.instance("builtins.function")
        variable = Var(_SYMBOL, CallableType([*table.values()], kinds, [*table], ANY, function))
        set_fullname(variable, f"{tree.fullname}.{_SYMBOL}")
        tree.names[_SYMBOL] = nodes.SymbolTableNode(nodes.GDEF, variable, module_public=False)


def in_method(
    checker: TypeChecker,
    codec: Codec,
    expression: Expression,
    cls: nodes.ClassDef,
    method: nodes.FuncDef,
) -> Type | None:
    """The size that an expression in a method has, as far as that shows before it is checked."""
    within = Binding(NameExpr(method.name), cls=cls, function=method)
    return _Recorder(checker, codec, with_tensors=True).value(expression, within)


@dataclass
class Default:
    """A parameter or a field like `width: C = 8`."""

    name: str
    value: Expression
    node: nodes.Argument | nodes.AssignmentStmt | nodes.CallExpr  # which holds the value
    info: TypeInfo | None
    function: nodes.FuncDef | None = None

    @property
    def key(self) -> str:
        is_constructor = self.function is None or self.function.name == "__init__"
        owner = self.info if self.info and is_constructor else self.function
        return f"{getattr(owner, 'fullname', '')}({self.name})"


def size_defaults(tree: MypyFile) -> Iterator[Default]:
    for x in walk(tree.defs):
        if isinstance(x, nodes.FuncDef) and isinstance(x.type, CallableType):
            for argument, typ in zip(x.arguments, x.type.arg_types, strict=False):
                if (value := argument.initializer) and is_size_variable(typ):
                    yield Default(argument.variable.name, value, argument, x.info or None, x)
        elif isinstance(x, nodes.ClassDef):
            yield from filter(None, (_field(statement, x.info) for statement in x.defs.body))


def _field(statement: nodes.Statement, info: TypeInfo) -> Default | None:
    match statement:
        case nodes.AssignmentStmt(lvalues=[NameExpr(name=name)], type=Type() as typ, rvalue=value):
            if not is_size_variable(typ) or isinstance(value, nodes.TempNode):
                return None
            if isinstance(value, nodes.CallExpr) and "default" in value.arg_names:
                return Default(name, value.args[value.arg_names.index("default")], value, info)
            return Default(name, value, statement, info)
    return None


def default(checker: TypeChecker, signature: CallableType, name: str | None) -> Dim:
    """The size that a parameter has when it is left out."""
    if signature.is_type_obj():
        owners = [(x.module_name, x.fullname) for x in signature.type_object().mro]
    else:
        fullname = getattr(signature.definition, "fullname", "")
        parts = fullname.split(".")
        owners = [(".".join(parts[:end]), fullname) for end in range(1, len(parts))]
        owners.append((checker.tree.fullname, fullname))
    found = (_read(checker, module, f"{owner}({name})") for module, owner in owners)
    return read_dim(next(filter(None, found), ANY))


def of_global(checker: TypeChecker, expression: nodes.RefExpr) -> Type | None:
    """A variable of any module, unless the module that is being checked assigns it again."""
    if not isinstance(expression.node, Var) or expression.kind != nodes.GDEF:
        return None
    module, _, name = expression.node.fullname.rpartition(".")
    found = bindings(checker.tree).by_name
    written = [*found.get(name, ()), *found.get(getattr(expression, "name", name), ())]
    if module != checker.tree.fullname and any(x.target.node is expression.node for x in written):
        return None
    return _read(checker, module, expression.node.fullname)


def of_attribute(checker: TypeChecker, instance: Instance, name: str) -> Type | None:
    for base in instance.type.mro:
        typ = _read(checker, base.module_name, f"{base.fullname}.{name}")
        if typ is None:
            continue
        here = bindings(checker.tree)
        others = [x for x in here.of_attribute(base, name) if x.owner is not base]
        if is_any(typ) or others or here.hides_attributes:
            return None
        return expand_type_by_instance(typ, map_instance_to_supertype(instance, base))
    return None


def _read(checker: TypeChecker, module: str, key: str) -> Type | None:
    tree = checker.modules.get(module)
    if tree is None or tree.is_stub:
        return None
    if tree is not checker.tree:  # so that both kinds of incremental run see a change there
        checker.module_refs.add(module)
        targets = checker.tree.plugin_deps.setdefault(f"<{module}.{_SYMBOL}>", set())
        targets.add(checker.tscope.current_target())
    return _stored(tree, key)


def _stored(tree: MypyFile, key: str) -> Type | None:
    table = _table(tree)
    return table.arg_types[table.arg_names.index(key)] if table and key in table.arg_names else None


def _table(tree: MypyFile) -> CallableType | None:
    table = get_proper_type(tree.names[_SYMBOL].type) if _SYMBOL in tree.names else None
    return table if isinstance(table, CallableType) else None


class _Recorder:
    """Evaluates sizes from the source and its annotations, since no type is inferred yet."""

    def __init__(self, checker: TypeChecker, codec: Codec, with_tensors: bool) -> None:
        self._checker, self._codec, self._with_tensors = checker, codec, with_tensors
        self._bindings = bindings(checker.tree)
        self._values: dict[Expression, Type | None] = {}

    def attribute(self, owner: TypeInfo, name: str) -> Type | None:
        match self._bindings.of_attribute(owner, name):
            case [binding] if binding.owner is owner and not self._bindings.hides_attributes:
                if _is_fixed(binding, owner) and not any(name in x.names for x in owner.mro[1:]):
                    return self._assigned(binding)
        return None

    def value(self, expression: Expression, within: Binding | None) -> Type | None:
        """A size or a tuple of sizes, as a type."""
        if expression not in self._values:
            self._values[expression] = None  # which ends a circle of definitions
            self._values[expression] = self._value(unwrapped(expression), within)
        return self._values[expression]

    def _value(self, expression: Expression, within: Binding | None) -> Type | None:
        size = arithmetic(expression, lambda x: read_dim(self.value(x, within) or ANY))
        if size is not None:
            return self._written(size)
        match expression:
            case nodes.TupleExpr(items=items) if items:
                sizes = [self.value(x, within) for x in items]
                if any(sizes) and not any(isinstance(x, nodes.StarExpr) for x in items):
                    fallback = self._codec.instance("builtins.tuple", ANY)
                    return TupleType([x or ANY for x in sizes], fallback)
            case nodes.RefExpr(node=Var() as variable) if is_variable(expression):
                if variable.is_final and type(variable.final_value) is int:
                    return self._written(variable.final_value)
                if variable.is_argument:
                    return self._written(read_dim(self._declared(expression, within) or ANY))
                is_own = variable.fullname.rpartition(".")[0] == self._checker.tree.fullname
                if expression.kind == nodes.GDEF and not is_own:
                    return of_global(self._checker, expression)
                if binding := self._bindings.only(expression):
                    owner = binding.owner
                    return (
                        self.attribute(owner, variable.name) if owner else self._assigned(binding)
                    )
            case MemberExpr(expr=NameExpr(node=TypeInfo() as info), name=name):
                return self._member(fill_typevars(info), name)
            case MemberExpr(expr=receiver, name=name) if within:
                if is_self(receiver) and within.cls:
                    return self._member(fill_typevars(within.cls.info), name)
                return self._member(self._declared(receiver, within), name)
        return None

    def _member(self, receiver: Type | None, name: str) -> Type | None:
        instance = get_proper_type(receiver)
        instance = instance.partial_fallback if isinstance(instance, TupleType) else instance
        if not isinstance(instance, Instance):
            return None
        owner = instance.type.get_containing_type_info(name)
        if owner is None or not isinstance(variable := owner.names[name].node, Var):
            return None
        if variable.type and not variable.is_inferred and read_dim(variable.type) != DYN:
            typ: Type | None = variable.type
        elif owner.module_name == self._checker.tree.fullname:
            typ = self.attribute(owner, name)
        else:
            return of_attribute(self._checker, instance, name)
        return typ and expand_type_by_instance(typ, map_instance_to_supertype(instance, owner))

    def _declared(self, argument: Expression, within: Binding | None) -> Type | None:
        function = within and within.function
        if not function or not isinstance(argument, NameExpr) or self._bindings.of(argument):
            return None
        types = function.type.arg_types if isinstance(function.type, CallableType) else []
        pairs = zip(function.arguments, types, strict=False)
        return next((typ for x, typ in pairs if x.variable is argument.node), None)

    def _assigned(self, binding: Binding) -> Type | None:
        typ = binding.value and self.value(binding.value, binding)
        return typ if typ and is_stated_by(binding, read_dim(typ)) else None

    def _written(self, size: Dim) -> Type | None:
        if size == DYN or not (isinstance(size, int) or self._with_tensors):
            return None
        # The type variable of a function means nothing outside it.
        keys = [name.key for name in symbols.names(size)]
        if any(isinstance(x, TypeVarType) and not x.id.raw_id > 0 for x in keys):
            return None
        return self._codec.write_dim(size)


def is_stated_by(binding: Binding, size: Dim) -> bool:
    """An annotation of `int` keeps a number but drops a name, and one of `Dyn` drops both."""
    if not binding.is_annotated or getattr(binding.statement, "is_final_def", False):
        return True
    return not is_any(getattr(binding.statement, "type", None) or ANY) and not symbols.names(size)


def _is_fixed(binding: Binding, owner: TypeInfo) -> bool:
    """Whether every instance has this value. That of a field is only its default."""
    if binding.function is not None:
        is_field = not owner.names[binding.target.name].implicit and owner.defn.decorators
        return binding.function.name in ("__init__", "__post_init__") and not is_field
    if getattr(binding.target.node, "is_classvar", False):
        return True
    metaclass = owner.metaclass_type
    if owner.fallback_to_any or (metaclass and metaclass.type.fullname != "abc.ABCMeta"):
        return False
    is_record = owner.defn.decorators or owner.is_named_tuple or owner.is_protocol
    return not (binding.is_annotated and is_record)

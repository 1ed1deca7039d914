"""Which modules can be called: any `Module`, but not one that has `forward` alone."""

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import TypeInfo
from mypy.plugin import ClassDefContext
from mypy.plugins.common import add_method_to_class
from mypy.typeops import get_all_type_vars
from mypy.types import Instance, TupleType, Type, get_proper_type

from shapegrad.mypy import _names
from shapegrad.mypy._bindings import bindings
from shapegrad.mypy._call import Call
from shapegrad.mypy._codec import ANY, as_base
from shapegrad.mypy._guards import report_unless_guarded
from shapegrad.mypy._joins import widened
from shapegrad.mypy._report import report
from shapegrad.mypy._statements import walk


def make_callable(ctx: ClassDefContext) -> None:
    """Gives `Module` a `__call__` that takes anything, so that every override fits it."""
    if "__call__" not in ctx.cls.info.names:
        kinds = {"args": nodes.ARG_STAR, "kwargs": nodes.ARG_STAR2}
        arguments = [nodes.Argument(nodes.Var(x, ANY), ANY, None, kinds[x]) for x in kinds]
        add_method_to_class(ctx.api, ctx.cls, "__call__", arguments, ANY)


def any_module(call: Call) -> Type:
    """The call of a module whose class does not say what it takes."""
    checker, receiver = call.read.checker, get_proper_type(call.receiver)
    if isinstance(receiver, Instance) and _is_never_callable(receiver.type, checker):
        checker.msg.not_callable(receiver, call.ctx.context)
        return ANY
    if isinstance(receiver, Instance) and _is_called_in_place_of_forward(receiver.type, checker):
        report_unless_guarded(checker, call.codec, _misnamed(receiver.type), call.ctx.context)
    expected = get_proper_type(checker.type_context[-1])
    if (
        isinstance(expected, TupleType | Instance)
        and not as_base(expected, _names.TENSOR)
        and not any(x.id.is_meta_var() for x in get_all_type_vars(expected))
    ):
        return ANY if expected == call.codec.instance("builtins.object") else expected
    given = [widened(call.read.type_of(x)) for formal in call.ctx.args for x in formal]
    return call.codec.any_tensor() if any(as_base(x, _names.TENSOR) for x in given) else ANY


def _is_never_callable(info: TypeInfo, checker: TypeChecker) -> bool:
    """Whether it is a finished class. A base may stand for subclasses that define `__call__`."""
    if info.module_name != checker.tree.fullname or info.is_abstract or info.get("forward"):
        return False
    return "__init__" in info.names and not _is_base(info, checker)


def _is_called_in_place_of_forward(info: TypeInfo, checker: TypeChecker) -> bool:
    """Whether the class has only `forward`, which `check_forward` allowed as the file names it."""
    is_own = info.module_name == checker.tree.fullname and not _is_base(info, checker)
    return is_own and "forward" in info.names and _names_forward(checker)


def _is_base(info: TypeInfo, checker: TypeChecker) -> bool:
    return any(info in x.mro[1:] for x in module_classes(checker))


def module_classes(checker: TypeChecker) -> list[TypeInfo]:
    classes = (x.info for x in walk(checker.tree.defs) if isinstance(x, nodes.ClassDef))
    return [info for info in classes if info and info.has_base(_names.MODULE)]


def check_forward(checker: TypeChecker) -> None:
    classes = module_classes(checker)
    for info in classes:
        method = info.names["forward"].node if "forward" in info.names else None
        is_method = isinstance(method, nodes.FuncDef | nodes.Decorator | nodes.OverloadedFuncDef)
        is_callable = any(_defines_call(x) for x in classes if info in x.mro)
        if method and is_method and not is_callable and not _names_forward(checker):
            report(checker, _misnamed(info), method)


def _defines_call(info: TypeInfo) -> bool:
    """A layer of the library's own can be called, but never calls `forward`."""
    owner = info.get_containing_type_info("__call__")
    return owner is None or info.fallback_to_any or not owner.fullname.startswith("shapegrad.")


def _names_forward(checker: TypeChecker) -> bool:
    return "forward" in bindings(checker.tree).attributes_read


def _misnamed(info: TypeInfo) -> TypeError:
    return TypeError(f"{info.name}: a module must define __call__, in place of forward: rename it")

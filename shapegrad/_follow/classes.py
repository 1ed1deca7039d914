"""The user's classes. Each is a real class, so that a module of theirs is one to the library."""

import ast
import collections
import enum
from typing import Any

from shapegrad._follow import foreign
from shapegrad._follow.calls import ClassFacts, call, facts_of, is_users
from shapegrad._follow.state import run
from shapegrad._follow.values import OTHERS, is_concrete
from shapegrad.nn._module import Module


class Ignored:
    """Stands for a base that gives no behaviour, such as `Generic`."""


class NamedTuple: ...


class Enum: ...


foreign.KNOWN |= dict.fromkeys(
    ["typing.Generic", "typing.Protocol", "abc.ABC", "abc.ABCMeta"], Ignored
)
foreign.KNOWN |= {"typing.NamedTuple": NamedTuple, "enum.Enum": Enum}

# The special methods that Python calls only when the follower asks it to.
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_HARMLESS = "init post_init call len iter next getitem setitem contains enter exit bool neg pos abs"
_REAL = {f"__{name}__" for name in _HARMLESS.split()}
_REAL |= {f"__{side}{name}__" for side in ("", "r", "i") for name in _OPERATORS.split()}


def make_class(node: ast.ClassDef, bases: list[Any], names: dict[str, Any], is_open: bool) -> Any:
    is_hook = {name: name[:2] == name[-2:] == "__" and name not in _REAL for name in names}
    hooks = {name: x for name, x in names.items() if is_hook[name]}
    members = {name: x for name, x in names.items() if not is_hook[name]}
    bases = [base for base in bases if base is not Ignored and base is not object]
    real = [base for base in bases if _can_inherit(base)]
    fields = [name for name, _ in annotated(node)]
    if bases == [Enum]:
        return _enumeration(node, members)
    if bases == [dict] and "__getattr__" in hooks and not members:
        return foreign.KNOWN["easydict.EasyDict"]
    if bases == [NamedTuple]:
        defaults = [members.pop(name) for name in fields if name in members]
        bases = real = [collections.namedtuple(node.name, fields, defaults=defaults)]
    facts = ClassFacts(run.path, node, is_open or len(real) < len(bases), [], hooks)
    members |= {"__followed__": facts, "__module__": "followed", "__doc__": node.name}
    try:
        made = type(node.name, tuple(real), members)
    except TypeError:
        return run.unknown(f"the bases of {node.name} do not go together")
    run.classes.append(made)
    for inherited in facts_of(made)[1:]:
        if announce := inherited.hooks.get("__init_subclass__"):
            bound = announce.__func__ if isinstance(announce, classmethod) else announce
            call(bound, [made], {OTHERS: run.unknown()} if node.keywords else {})
            break
    return made


def _can_inherit(base: Any) -> bool:
    if not isinstance(base, type) or type(base) is not type:
        return False
    return is_users(base) or issubclass(base, Module | BaseException) or hasattr(base, "_fields")


def annotated(node: ast.ClassDef) -> list[tuple[str, str]]:
    """The name of each field, and its annotation as text."""
    return [
        (x.target.id, ast.unparse(x.annotation))
        for x in node.body
        if isinstance(x, ast.AnnAssign) and isinstance(x.target, ast.Name)
    ]


def _enumeration(node: ast.ClassDef, members: dict[str, Any]) -> Any:
    assigned = {
        x.targets[0].id
        for x in node.body
        if isinstance(x, ast.Assign) and isinstance(x.targets[0], ast.Name)
    }
    values = {name: x for name, x in members.items() if name in assigned and name[0] != "_"}
    if len(values) < len(members) or not all(map(is_concrete, values.values())):
        return run.unknown(f"the members of {node.name} are not followed")
    return enum.Enum(node.name, values, module="followed")

"""What a function's bytecode names, and whose code is the user's."""

import dis
import functools
import re
import sys
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_ON_THE_WAY = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "COPY", "BINARY_SUBSCR", "EXTENDED_ARG")
_BY_STRING = {"getattr", "hasattr", "attrgetter"}
_ALL_AT_ONCE = {"vars", "asdict", "astuple", "__dict__"}


@dataclass
class Names:
    variables: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)  # that are read as values
    methods: set[str] = field(default_factory=set)
    optional: set[str] = field(default_factory=set)  # attributes that may be absent
    modules: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)  # for more than to be counted up or appended to

    @property
    def takes_all(self) -> bool:
        return not _ALL_AT_ONCE.isdisjoint(self.used)

    def add(self, other: "Names") -> None:
        for name, own in vars(self).items():
            own |= getattr(other, name)


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """With those of the functions inside it."""
    names, instructions = Names(), list(dis.get_instructions(code))
    for position, instruction in enumerate(instructions):
        kind, name = instruction.opname, instruction.argval
        if kind == "IMPORT_NAME":
            names.modules.add(name)
        elif kind in _VARIABLES or kind in _ATTRIBUTES:
            is_method = kind == "LOAD_METHOD" or "self" in instruction.argrepr.replace(name, "", 1)
            members = names.methods if is_method else names.attributes
            own = names.variables if kind in _VARIABLES else members
            own.add(name)
            if not _only_updates(name, instructions[position + 1 : position + 12]):
                names.used.add(name)
    if _BY_STRING & names.used:
        names.optional = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
        names.attributes |= names.optional
        names.used |= names.optional
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.add(names_in(constant))
    return names


def _only_updates(name: str, following: list[dis.Instruction]) -> bool:
    """Whether they make `name.append(...)`, `name += 1`, `name[key] += 1` or `name = name + 1`."""
    if following and following[0].opname in _ATTRIBUTES:
        return following[0].argval in ("append", "add", "extend")
    steps = [x for x in following if x.opname not in _ON_THE_WAY and x.argrepr != "[]"]
    if len(steps) < 2 or steps[0].opname != "BINARY_OP":
        return False
    store = next((x for x in steps[1:] if x.opname != "SWAP"), steps[0])
    is_item = store.opname == "STORE_SUBSCR" and steps[0].argrepr.endswith("=")
    return is_item or (store.opname.startswith("STORE") and store.argval == name)


def package_of(x: object) -> str:
    return _module_of(x).partition(".")[0]


def is_users(x: object) -> bool:
    """Whether its code is followed: it is, but for installed libraries that know no shapegrad."""
    return _is_users_module(_module_of(x))


def _module_of(x: object) -> str:
    return x.__name__ if isinstance(x, ModuleType) else str(getattr(x, "__module__", ""))


@functools.cache
def _is_users_module(name: str) -> bool:
    if name.partition(".")[0] in ("shapegrad", *sys.stdlib_module_names - {"__main__"}):
        return False
    members = getattr(sys.modules.get(name), "__dict__", {})
    if not re.search(r"(site|dist)-packages", members.get("__file__") or ""):
        return True
    kinds = (ModuleType, type, FunctionType)
    return any(
        isinstance(x, kinds) and package_of(x) == "shapegrad" for x in list(members.values())
    )

"""The names in a function's bytecode, and what it does with the value of each.

A use is the name of an attribute that is taken from the value, or one of the marks below. Whatever
is not recognised is `ANY`, so unfamiliar bytecode can cost speed but never a right answer.
"""

import dis
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import TypeAlias

ANY = "*"  # it is passed on, and anything may be done with it
STORE = "="  # the name is set
CALLED = "()"  # it is an attribute that is called at once
UPDATE = "+="  # as in `n += 1` and `n = n + 1`, where the old value goes nowhere else
ITEM_UPDATE = "[]+="  # as in `counts[key] += 1`
LENGTH = "len()"

Uses: TypeAlias = defaultdict[str, set[str]]
Code: TypeAlias = Sequence[dis.Instruction]

_VARIABLES = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF"}
_VARIABLES |= {"LOAD_FROM_DICT_OR_GLOBALS", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_IGNORED = {"EXTENDED_ARG", "NOP", "NOT_TAKEN"}
_IN_EXPRESSIONS = ("LOAD_", "BINARY_", "BUILD_", "UNARY_", "FORMAT_", "CALL", "PRECALL", "KW_NAMES")
_IN_EXPRESSIONS += ("PUSH_NULL", "COMPARE_OP")

# Their calls are understood, unless the program has its own function of the name.
KNOWN_CALLS = frozenset({"len", "getattr", "hasattr"})


@dataclass
class Names:
    """The names that one line of source uses."""

    variables: Uses = field(default_factory=lambda: defaultdict(set))
    attributes: Uses = field(default_factory=lambda: defaultdict(set))
    globals: set[str] = field(default_factory=set)  # the variables that are not in a closure
    imports: set[str] = field(default_factory=set)  # a relative one starts with its dots
    is_reflective: bool = False  # it reads attributes that it does not name, as a `case` does


Lines: TypeAlias = dict[int | None, Names]  # `None` has the instructions that belong to no line

_cache: weakref.WeakKeyDictionary[CodeType, dict[object, Lines]] = weakref.WeakKeyDictionary()


def names_in(code: CodeType, knows_calls: bool) -> Lines:
    known, key = _cache.setdefault(code, {}), (knows_calls, code.co_linetable)
    if key not in known:
        steps = [x for x in dis.get_instructions(code) if x.opname not in _IGNORED]
        known[key] = _lines(steps, knows_calls)
    return known[key]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yields the code object, and those of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _lines(code: Code, knows_calls: bool) -> Lines:
    lines: Lines = defaultdict(Names)
    settled: dict[int, str] = {}  # the use of an instruction that is the argument of a known call
    for at, instruction in enumerate(code):
        kind, name = instruction.opname, instruction.argval
        names = lines[instruction.positions.lineno if instruction.positions else None]
        if knows_calls and kind == "LOAD_GLOBAL" and name in KNOWN_CALLS:
            first, *others = _arguments(code, at) or [0]
            if name == "len" and first and not others:
                settled[first] = LENGTH
                continue
            if name != "len" and others and _is_text(code, first + 1, others[0]):
                names.attributes[code[others[0]].argval].add(ANY)
                continue
        if kind.endswith(("_GLOBAL", "_GLOBALS")) or kind == "LOAD_NAME":
            names.globals.add(name)
        if kind in _ATTRIBUTES and name in ("format", "format_map"):
            names.is_reflective |= instruction.is_jump_target or _may_name_attributes(code[at - 1])
        if _is_method(instruction):
            names.attributes[name].add(CALLED)
        elif kind in _VARIABLES or kind in _ATTRIBUTES:
            uses = names.variables if kind in _VARIABLES else names.attributes
            uses[name].add(settled.get(at) or _use(code, at))
        elif kind in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            names.attributes[name].add(ANY)
        elif kind.startswith(("STORE_", "DELETE_")) and kind.endswith(("GLOBAL", "DEREF", "ATTR")):
            use = STORE if kind.startswith("STORE_") else ANY  # `del` raises if there is none
            (names.attributes if kind.endswith("ATTR") else names.variables)[name].add(use)
        elif kind == "IMPORT_NAME":
            names.imports.add("." * code[at - 2].argval + name)
        elif kind == "MATCH_CLASS":
            names.is_reflective = True
    return dict(lines)


def _is_method(load: dis.Instruction) -> bool:
    has_flag = load.opname == "LOAD_ATTR" and sys.version_info >= (3, 12) and (load.arg or 0) & 1
    return load.opname == "LOAD_METHOD" or bool(has_flag)


def _may_name_attributes(text: dis.Instruction) -> bool:
    """Whether a format string may read attributes, as `"{0.size}"` does."""
    is_known = text.opname == "LOAD_CONST" and isinstance(text.argval, str)
    return not is_known or bool(re.search(r"\{[^{}:]*\.", text.argval))


def _use(code: Code, at: int) -> str:
    """What becomes of the value that the instruction `at` loads."""
    following = code[at + 1]
    if following.opname in (*_ATTRIBUTES, "STORE_ATTR"):
        return str(following.argval)
    if following.opname == "COPY" and following.arg == 1 and code[at + 2].opname == "LOAD_ATTR":
        return str(code[at + 2].argval)  # as in `state.n += 1`

    for end in _operand_ends(code, at + 1):
        after = [x.opname for x in code[end + 1 : end + 5]]
        if after[0] == "BINARY_OP" and not _is_subscript(code[end + 1]):
            return UPDATE if _stores_back(code, at, end + 2) else ANY
        if after[:2] == ["COPY", "COPY"] and _is_subscript(code[end + 3]):
            return ITEM_UPDATE  # only an augmented assignment copies a container and its key
    return ANY


def _stores_back(code: Code, at: int, start: int) -> bool:
    """Whether the code at `start` stores the top of the stack where the instruction `at` read."""
    load, store = code[at], start
    if load.opname == "LOAD_ATTR" and code[start].opname == "SWAP":
        store += code[at - 1].opname == "COPY"  # an augmented assignment
    elif load.opname == "LOAD_ATTR":  # both owners must be one variable
        first, second = ((x.opname, x.argval) for x in (code[at - 1], code[start]))
        if first != second or first[0] in _ATTRIBUTES or not first[0].startswith("LOAD_"):
            return False
        store += not load.is_jump_target
    expected = load.opname.replace("LOAD", "STORE"), load.argval
    return (code[store].opname, code[store].argval) == expected


def _depths(code: Code, start: int) -> Iterator[tuple[int, int]]:
    """How far the stack has grown after each instruction, while they only compute new values."""
    depth = 0
    for at in range(start, len(code)):
        step = code[at]
        takes_older = depth == 0 and step.opname in _ATTRIBUTES
        if takes_older or step.is_jump_target or not step.opname.startswith(_IN_EXPRESSIONS):
            return
        depth += dis.stack_effect(step.opcode, step.arg)
        yield at, depth
        if depth <= 0:
            return


def _operand_ends(code: Code, start: int) -> list[int]:
    """Each instruction at which an expression that begins at `start` could end."""
    return [at for at, depth in _depths(code, start) if depth == 1]


def _arguments(code: Code, at: int) -> list[int]:
    """The last instruction of each argument in a plain call of the global that `at` loads."""
    ends: dict[int, int] = {}
    for position, depth in _depths(code, at + 1):
        if depth <= 0:
            step = code[position]
            is_plain = step.opname in ("CALL", "PRECALL") and step.arg == len(ends)
            has_keywords = code[position - 1].opname == "KW_NAMES"
            is_called = bool((code[at].arg or 0) & 1)
            return [*ends.values()] if is_called and is_plain and not has_keywords else []
        ends = {level: end for level, end in ends.items() if level < depth} | {depth: position}
    return []


def _is_text(code: Code, start: int, end: int) -> bool:
    return start == end and code[end].opname == "LOAD_CONST" and isinstance(code[end].argval, str)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"

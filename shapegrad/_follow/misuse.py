"""Uses of the library that are sure to raise whatever the shapes are, as PyTorch's spellings do."""

import ast
import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

from shapegrad._backends.backend import ANY_DEVICE
from shapegrad._core.formals import SHAPE_NAMES
from shapegrad._core.value import Value
from shapegrad._follow.findings import AFTER_MISTAKE
from shapegrad._follow.joins import options_of
from shapegrad._follow.paths import Raised, target_of
from shapegrad._follow.state import run
from shapegrad._follow.values import OTHERS, Several, Unknown, is_size
from shapegrad._spellings import ADVICE, KEYWORDS, advised, missing_from
from shapegrad.nn._module import Module
from shapegrad.nn._state import Buffer, Parameter
from shapegrad.optim import Optimizer

# A module stands for what `compile` or `checkpoint` makes of it, which has these too.
_OF_WRAPPERS = {"module", "captures", "explain", "cache_info"}
# Another library has a function of this name that takes one argument for each axis.
_TAKING_MORE_ELSEWHERE = {
    "repeat": "it repeats each element, and PyTorch's repeat is x.tile(reps)",
    "transpose": "it swaps two axes, and NumPy's transpose is x.permute(axes)",
}


def report(error: Exception, code: str) -> Unknown:
    """Unless the error is caught, the path goes on, since ported code has many such mistakes."""
    finding = run.finding(str(error), code)
    run.report.raising |= finding.lines
    if target_of(raised := Raised(error, finding)):
        raise raised
    run.add(finding)
    return Unknown(AFTER_MISTAKE)


def is_surely_tensor(x: Any) -> bool:
    """An unknown value that was only taken for a tensor may be an array of another library."""
    return not run.doubts_classes and all(
        isinstance(y, Value) and not _is_assumed(y) for y in options_of(x)
    )


def _is_assumed(x: Value) -> bool:
    """Such a value has no known device until it meets a real tensor or a layer."""
    return x._spec.backend is ANY_DEVICE


def doubt_classes(x: Any, kinds: Any = Value | Module | Optimizer) -> None:
    """Notes a test of the class of `x` that is not decided, and may guard any later use."""
    run.doubts_classes |= any(isinstance(y, kinds) for y in options_of(x))


def values_alone(node: ast.AST, result: Any) -> str | None:
    """The advice for a call such as `x.max(1)`, which in PyTorch gives the indices too."""
    match node:
        case ast.Call(ast.Attribute(attr="max" | "min" as name), args, keywords) if (
            args or keywords
        ):
            if is_surely_tensor(result):
                return f"{name} gives the values alone, and arg{name} gives the indices"
    return None


def is_package(x: Any) -> bool:
    """Whether it is one of the library's packages, all of whose names are known."""
    is_ours = type(x) is Unknown and not x.is_free and x.name.partition(".")[0] == "shapegrad"
    return is_ours and hasattr(sys.modules.get(x.name), "__all__")


def package_lacks(x: Any, name: str) -> bool:
    if not is_package(x) or f".{name}" in x.memo or name[0] == "_" or run.doubts_classes:
        return False
    package = sys.modules[x.name]
    is_submodule = name in ("mypy", "testing")  # which exist once they are imported
    return not (name in package.__all__ or name in vars(package) or is_submodule)


def absence(x: Any, name: str, is_called: bool) -> str | None:
    """The message for an attribute that was not found, if a real run would not find it either."""
    if is_package(x):
        return missing_from(x.name, name)
    if isinstance(x, Value):
        # A plain tensor also stands for any one of several parameters.
        is_sure = is_surely_tensor(x) and not hasattr(Parameter, name) and not hasattr(Buffer, name)
        return advised(f"a tensor has no attribute {name!r}", "tensor", name) if is_sure else None
    if not isinstance(x, Module | Optimizer) or run.doubts_classes:
        return None
    # These take new attributes, perhaps in a later turn of a loop or in code that is not followed.
    owner = "module" if isinstance(x, Module) else "optimizer"
    is_fixed = type(x).__module__.startswith("shapegrad.") and not run.doubts_freezing
    if (owner, name) in ADVICE or (is_called and is_fixed and name not in _OF_WRAPPERS):
        return advised(f"{type(x).__name__} has no attribute {name!r}", owner, name)
    return None


def unbound(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
    """The message for a call of the library whose arguments do not fit the signature."""
    if OTHERS in kwargs or Several in map(type, args):
        return None
    problem = _binding_error(function, len(args), tuple(kwargs))
    if problem is None or run.doubts_classes:
        return None
    is_method = hasattr(Parameter, function.__name__) and bool(args)
    if is_method and any(isinstance(x, Value) and _is_assumed(x) for x in options_of(args[0])):
        return None
    return f"{_name_of(function, args)}: {_explained(problem, function, args, kwargs)}"


@functools.cache
def _binding_error(function: Any, count: int, keywords: tuple[str, ...]) -> str | None:
    try:
        inspect.signature(function).bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    except ValueError:  # it has no signature, as a class that inherits a built-in one may not
        pass
    return None


def _name_of(function: Any, args: Sequence[Any]) -> str:
    is_special = function.__name__.startswith("__") and args
    return type(args[0]).__name__ if is_special else str(function.__name__)


def _explained(problem: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    declared = inspect.signature(function).parameters
    names = list(declared)
    renamed = {
        old: new
        for old in kwargs
        for new in KEYWORDS.get(old, ())
        if old not in declared and new in declared
    }
    if renamed:
        written, meant = (", ".join(f"{x}=" for x in xs) for xs in (renamed, renamed.values()))
        return f"it does not take {written}: write {meant}"
    for at, name in enumerate(names):
        rest = args[at:]
        is_spread = len(rest) > 1 and all(is_size(x) or type(x) is Unknown for x in rest)
        if is_spread and name.endswith((*SHAPE_NAMES, "axes")):
            sizes = ", ".join(str(x) if isinstance(x, int) else "?" for x in rest)
            return f"{problem}: pass the {name} as one tuple, ({sizes})"
    if function.__name__ in _TAKING_MORE_ELSEWHERE and len(args) > 2:
        return f"{problem}: {_TAKING_MORE_ELSEWHERE[function.__name__]}"
    shown = [
        f"{x.name}=" if x.kind is x.KEYWORD_ONLY else x.name
        for x in declared.values()
        if x.name != "self"
    ]
    return f"{problem}: it takes ({', '.join(shown)})"

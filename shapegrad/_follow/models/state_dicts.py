"""`state_dict` and `load_state_dict`, for a module of which every part is known."""

from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import heap, library
from shapegrad._follow.calls import models
from shapegrad._follow.joins import settled
from shapegrad._follow.models.layers import members
from shapegrad._follow.state import run
from shapegrad._follow.values import Array, is_concrete, is_whole
from shapegrad._rules.errors import CheckpointError
from shapegrad.nn import _loading
from shapegrad.nn._module import Module


def _is_known(module: Any) -> bool:
    return isinstance(module, Module) and members(module)[1]


def _copies(states: list[Any]) -> list[Any]:
    return [x.detach() for x in states]


@models(Module.state_dict)
def _state_dict(module: Any) -> Any:
    if _is_known(module := settled(module)):
        stored = dict(module._stored(ties=False))
        if type(copies := library.apply(_copies, [list(stored.values())])) is list:
            return heap.new(dict(zip(stored, copies, strict=True)))
    return run.unknown("some parts of this module are not known")


def _shape(x: Any) -> Any:
    """That of a tensor or an array, if all its sizes are known."""
    shape = x._spec.shape if isinstance(x, Value) else x.shape if type(x) is Array else None
    return shape if is_concrete(shape) else None


class _ShapesOnly(_loading.Load):
    """A load that takes shapes for values, and so has nothing to write."""

    def _stage(self, name: str, source: Any, target: Any) -> None:
        _loading._check_shape(name, source, target)


@models(Module.load_state_dict)
def _load_state_dict(module: Any, d: Any, strict: Any = True) -> Any:
    module, d = settled(module), settled(d)
    if isinstance(d, dict) and is_whole(d) and _is_known(module):
        # Merging adapters, for one, changes the names in a way that is not followed.
        _check(module, d, strict is True and not run.doubts_freezing)
    return run.unknown("the report of a load is not known", is_data=True)


def _check(module: Module, d: dict[Any, Any], checks_names: bool) -> None:
    targets = dict(module._stored(ties=True)) | dict(module._stored(ties=False))
    shapes = {name: _shape(settled(x)) for name, x in d.items()}
    if None in (*shapes.values(), *map(_shape, targets.values())):
        return
    if _loading.has_wrapper_prefix(targets, d) or not (checks_names or targets.keys() & d):
        return
    load = _ShapesOnly("load_state_dict", targets, checks_names)
    load.match(shapes, may_lack=lambda _: False)
    try:
        load.commit()
    except CheckpointError as error:
        head, *problems = str(error).split("\n  ")
        library.refuse(CheckpointError(f"{head} {_loading.listed(problems)}"), [module])

"""`TransformerEncoder` and `TransformerDecoder`, whose layer may be the user's."""

import functools
import inspect
from typing import Any

from shapegrad._follow import attributes, foreign, heap, library, sequences
from shapegrad._follow.calls import call, models
from shapegrad._follow.joins import settled
from shapegrad._follow.loops import for_each, map_items
from shapegrad._follow.models.layers import new_container
from shapegrad._follow.paths import for_each_case
from shapegrad._follow.state import run
from shapegrad.nn._kv_cache import KVCache
from shapegrad.nn._transformer_stacks import (
    TransformerDecoder,
    TransformerEncoder,
    checked_depth,
    given,
)


def _bound(method: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(method).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _fill(cls: Any, *args: Any, **kwargs: Any) -> None:
    stack, layer, depth, norm = _bound(cls.__init__, args, kwargs).values()
    library.apply(checked_depth, [cls.__name__, depth])
    turns = sequences.listed(call(range, [depth]))
    layers = map_items(lambda _: call(foreign.known("copy.deepcopy"), [layer]), turns, heap.new([]))
    for name, value in {"num_layers": depth, "layers": layers, "norm": norm}.items():
        heap.assign(vars(stack), name, value)


def _in_turn(cls: Any, *args: Any, **kwargs: Any) -> Any:
    options, node = _bound(cls.__call__, args, kwargs), run.node
    stack, state = options.pop("self"), heap.new({"x": options.pop("x")})
    memory = [options.pop("memory")] if "memory" in options else []
    caches = settled(options.pop("cache"))
    if isinstance(caches, list | tuple) and caches and isinstance(caches[0], KVCache):
        options["cache"] = caches[0]  # which never fills here, and so can serve every layer
    elif caches is not None:  # these then cover keys whose number is not known
        options["mask"] = options["key_mask"] = None

    def turn(layer: Any) -> None:
        run.node = node
        heap.assign(state, "x", call(layer, [state["x"], *memory], given(options)))

    for_each(sequences.listed(attributes.get(stack, "layers")), turn)
    run.node = node
    return for_each_case(
        lambda norm: state["x"] if norm is None else call(norm, [state["x"]]),
        settled(attributes.get(stack, "norm")),
    )


for _cls in (TransformerEncoder, TransformerDecoder):
    models(_cls)(functools.partial(new_container, _cls))
    models(_cls.__init__)(functools.partial(_fill, _cls))
    models(_cls.__call__)(functools.partial(_in_turn, _cls))

"""What fine-tuning a published model calls for: loading, adapters and caches."""

from typing import Any

from shapegrad._follow import attributes, heap, library, provenance
from shapegrad._follow.attributes import PROPERTIES
from shapegrad._follow.calls import Model, call, models
from shapegrad._follow.foreign import stands_for
from shapegrad._follow.joins import settled
from shapegrad._follow.models.layers import members
from shapegrad._follow.models.numbers import any_int
from shapegrad._follow.state import run
from shapegrad._follow.values import Parts, hidden_size, is_concrete
from shapegrad.nn import _lora
from shapegrad.nn._kv_cache import KVCache
from shapegrad.nn._linear import Linear
from shapegrad.nn._module import Module
from shapegrad.nn._skip_init import skip_init

models(skip_init)(lambda: Model(lambda function: function))  # no tensor has values here anyway


def _doubt_what_is_trained() -> None:
    run.doubts_freezing = run.doubts_recording = True


@stands_for("shapegrad.load")
def _load(
    path: Any,
    model: Any,
    optimizer: Any = None,
    strict: Any = True,
    rename: Any = None,
    frozen: Any = False,
) -> Any:
    if frozen is True and strict is True:
        call(Module.freeze, [model])
    elif frozen is not False:
        _doubt_what_is_trained()
    return run.unknown("the names in a file are not known", is_data=True)


@models(_lora.add_lora)
def _add_lora(model: Any, names: Any, rank: Any, alpha: Any = None) -> Any:
    """An adapter changes no shape, only which parameters there are to train."""
    found, is_complete = members(settled(model))
    if not (is_complete and is_concrete([names, rank]) and isinstance(settled(model), Module)):
        _doubt_what_is_trained()
        return model
    wanted = (names,) if isinstance(names, str) else tuple(names)
    for name in wanted:
        if not isinstance(library.apply(_lora.chosen_layers, [model, name]), list):
            _doubt_what_is_trained()
    for path, layer in found:
        if isinstance(layer, Linear) and any(_lora.is_named(path, name) for name in wanted):
            for name, value in library.apply(_lora.new_adapter, [layer, rank, None]).items():
                heap.assign(vars(layer), name, value)
            for parameter in _lora.own_parameters(layer):
                attributes.put_plainly(parameter, "requires_grad", False)
    return model


@models(_lora.merge_lora)
def _merge_lora(model: Any) -> Any:
    _doubt_what_is_trained()
    return model


def _filled(cache: Any) -> Any:
    """A cache never fills here, so its length is not known."""
    length, spec = hidden_size(run.cause("the length of a cache is not known")), cache._keys._spec
    shape = (*spec.shape[:2], length, spec.shape[3])
    return provenance.new_tensor(shape, spec.dtype, spec.backend, provenance.of(cache._keys))


PROPERTIES[KVCache, "length"] = Model(lambda cache: any_int())
PROPERTIES[KVCache, "keys"] = PROPERTIES[KVCache, "values"] = Model(_filled)


@models(KVCache.append)
def _append(cache: Any, k: Any, v: Any) -> Any:
    library.apply(KVCache.append, [cache, k, v])
    held = _filled(cache)
    return Parts((held, held))

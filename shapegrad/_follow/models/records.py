"""Dataclasses, named tuples and namespaces."""

import collections
import dataclasses
import functools
import types
import typing
from typing import Any

from shapegrad._follow import attributes, heap, sequences
from shapegrad._follow.calls import Model, call, facts_of
from shapegrad._follow.classes import annotated
from shapegrad._follow.foreign import stands_for
from shapegrad._follow.values import OTHERS, Unknown

_MARKERS = {
    "ClassVar": typing.ClassVar,
    "KW_ONLY": dataclasses.KW_ONLY,
    "InitVar": dataclasses.InitVar,
}


@stands_for("dataclasses.dataclass")
def _dataclass(cls: Any = None, /, *, init: Any = True, kw_only: Any = False, **others: Any) -> Any:
    """Only `__init__` is made, which does no more than keep its arguments."""
    if cls is None:
        return Model(functools.partial(_dataclass, init=init, kw_only=kw_only))
    cls.__annotations__ = {
        name: next((kind for word, kind in _MARKERS.items() if word in text), Any)
        for name, text in annotated(facts_of(cls)[0].node)
    }
    return dataclasses.dataclass(cls, init=init, repr=False, eq=False, kw_only=kw_only)


@stands_for("dataclasses.field")
def _field(**settings: Any) -> Any:
    names: list[str] = ["default", "init", "kw_only"]
    kept = {name: settings[name] for name in names if name in settings}
    if "default_factory" in settings:
        kept["default_factory"] = Model.of(settings["default_factory"])
    return dataclasses.field(**kept)


@stands_for("dataclasses.replace")
def _replace(x: Any, /, **changes: Any) -> Any:
    kept = {
        field.name: attributes.get(x, field.name) for field in dataclasses.fields(x) if field.init
    }
    return call(type(x), [], {} | changes if OTHERS in changes else kept | changes)


@stands_for("dataclasses.asdict")
def _as_dict(x: Any) -> Any:
    values = {field.name: attributes.get(x, field.name) for field in dataclasses.fields(x)}
    return heap.new(
        {k: _as_dict(v) if dataclasses.is_dataclass(v) else v for k, v in values.items()}
    )


@stands_for("collections.namedtuple")
def _named_tuple(name: str, fields: Any, defaults: Any = None) -> Any:
    return collections.namedtuple(name, fields, defaults=defaults and sequences.listed(defaults))


@stands_for("types.SimpleNamespace", "argparse.Namespace")
def namespace(**values: Any) -> Any:
    made, others = types.SimpleNamespace(), values.pop(OTHERS, None)
    heap.new(vars(made)).update(values)
    if type(others) is Unknown:
        vars(made)[OTHERS] = others
    return made

"""The hooks of the distributions.

A constructor is evaluated for the type of its parameters, which becomes its own type arguments.
Each later use makes a distribution of that type again, without data, and runs the real method.
"""

import functools
import operator
from collections.abc import Hashable
from typing import Any

from mypy.types import Instance, Type, get_proper_type

from shapegrad._ops.create import zeros
from shapegrad._rules.errors import ShapegradError
from shapegrad.distributions import Distribution, kl_divergence
from shapegrad.distributions._distribution import OF_NUMBERS
from shapegrad.mypy import _names
from shapegrad.mypy._arguments import read_all
from shapegrad.mypy._call import Call, NotUnderstood
from shapegrad.mypy._codec import ANY, Codec, Static, as_base
from shapegrad.mypy._evaluation import Made, evaluate
from shapegrad.mypy._hooks import resolve
from shapegrad.mypy._operations import Answer, call_by_name
from shapegrad.mypy._patterns import ANY_SHAPE


def _prototype(cls: Any, arguments: tuple[tuple[str, Any], ...]) -> Any:
    """A tensor with the type arguments of the distribution that this call makes."""
    made = cls(**dict(arguments))
    on_its_tape = functools.reduce(operator.add, (x.sum() for x in made._parameters()))
    return on_its_tape.broadcast_to(made._shape)


def _like(cls: Any, x: Any) -> Any:
    """The type does not tell numbers from scalars. Numbers are assumed, since they fit more."""
    may_be_numbers = x._spec is OF_NUMBERS and not x._status.is_taped and not cls._own_axes
    return cls._like(0.5 if may_be_numbers else x)


def _read(typ: Type, codec: Codec) -> Made:
    instance = get_proper_type(typ)
    for base in instance.type.mro if isinstance(instance, Instance) else ():
        if base.fullname.startswith(_names.DISTRIBUTIONS) and base.fullname != _names.DISTRIBUTION:
            ours = as_base(instance, base.fullname)
            x = codec.read_tensor(codec.instance(_names.TENSOR, *ours.args)) if ours else None
            return Made(_like, (resolve(base.fullname), x))
    raise NotUnderstood


def new_distribution(call: Call, fullname: str) -> Type:
    cls, codec = resolve(fullname), call.codec
    call.after_mistake = codec.instance(fullname, ANY, ANY, ANY, ANY)
    x = evaluate(codec, _prototype, cls, tuple(read_all(call, cls.__init__).items()))
    assert isinstance(x, Static)
    return codec.instance(fullname, *codec.write_tensor(x).args)


def method_call(call: Call, name: str) -> Answer:
    made = _read(call.receiver or ANY, call.codec)
    method = getattr(made.arguments[0], name)
    arguments: dict[str, Hashable] = {"self": made} | read_all(call, method)
    return evaluate(call.codec, call_by_name, method, tuple(arguments.items()))


def divergence(call: Call) -> Answer:
    return evaluate(call.codec, kl_divergence, *(_read(call.case_of(x), call.codec) for x in "pq"))


def _as_tensor(distribution: Distribution, name: str) -> Any:
    """A shape is known by a tensor that has it."""
    found = getattr(distribution, name)
    return zeros(found) if isinstance(found, tuple) else found


def attribute(typ: Type, name: str, codec: Codec) -> Type | None:
    try:
        x = evaluate(codec, _as_tensor, _read(typ, codec), name)
    except (NotUnderstood, ShapegradError):  # an annotation may name a type that none can have
        return None
    assert isinstance(x, Static)
    if not name.endswith("_shape"):
        return codec.write_tensor(x)
    return None if x.shape == ANY_SHAPE else codec.write_shape(x.shape)

"""`jvp` and `vjp`: a Jacobian times a vector, from either side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVarTuple, overload

from shapegrad._core.bind import bind
from shapegrad._core.context import changed, context
from shapegrad._core.forward import Forward
from shapegrad._core.memory import detach
from shapegrad._core.status import DATA, NO_GRAD, REMEMBERED, TAPED, UNRECORDED
from shapegrad._core.tape import merge
from shapegrad._core.value import alias, type_name
from shapegrad._ops.create import filled_like
from shapegrad._ops.move import IDENTITY
from shapegrad._rules import derivatives
from shapegrad._tensor.pullback import ALONGSIDE, Pullback, retyped
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._transforms import arguments
from shapegrad._transforms.signatures import Grad, NoTensor
from shapegrad._transforms.trees import Tree
from shapegrad._types.annotations import AnyShape

__all__ = ["jvp", "vjp"]

Primals = TypeVarTuple("Primals")
Result: TypeAlias = "Tensor[AnyShape, Any, Any, Any]"


@overload
def jvp(f: Grad[Any, ...], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]: ...
@overload
def jvp(
    f: Callable[..., AnyTensor], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Result, Result]: ...
@overload
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, Any]: ...
def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Computes `f(*primals)` and its derivative in the direction `tangents`, by forward mode.

    That derivative is the Jacobian times the tangents. It keeps no tape, so its memory does not
    grow with the length of `f`.

    Args:
        f: A function that returns a tensor, or a tree of them.
        primals: A tuple with each argument of `f`: a `Float` tensor, or a tree of them.
        tangents: A tuple with the same structure, shapes and dtypes. `None` stands for zeros,
            and an argument whose tangent is `None` may be anything, such as labels or a module.

    Returns:
        `(out, tangent)`, both with the structure and the shapes of the result of `f`.

    >>> out, slope = sg.jvp(lambda x: x**2, (sg.tensor([1.0, 3.0]),), (sg.ones((2,)),))
    >>> out.tolist(), slope.tolist()
    ([1.0, 9.0], [2.0, 6.0])
    """
    arguments.check_function("jvp", f, "(f, (x,), (v,))")
    for name, value in (("primals", primals), ("tangents", tangents)):
        if not isinstance(value, tuple | list):
            raise derivatives.not_a_tuple(name, type_name(value))
    varying = derivatives.varying(primals, (t is None for t in tangents))
    tree = arguments.differentiable("jvp", varying, "primals", may_be_empty=True)
    pairs = zip(tree.tensors, arguments.directions(tree, tangents, "tangents"), strict=True)
    outer = context.grad_mode
    if outer is NO_GRAD:  # which hides the call from outer derivatives, and not from its own
        pairs = ((detach(x), t if t is None else detach(t)) for x, t in [*pairs])
    with changed(grad_mode=UNRECORDED if outer is NO_GRAD else outer, is_transformed=True):
        seeded = [(_variable(x, t), t) for x, t in pairs]
        with Forward() as forward:
            for x, t in seeded:
                if t is not None:
                    forward.set_tangent(x, t)
            given = zip(tree.with_tensors(x for x, _ in seeded), primals, strict=True)
            out = arguments.results("jvp", f(*(x if own is None else own for own, x in given)))
            found = [forward.tangent_of(x) for x in out.tensors]
    slopes = [*map(_like_primal, out.tensors, found)]
    if outer is NO_GRAD:
        return out.map(lambda x: x.copy()), out.with_tensors(x.copy() for x in slopes)
    return out.root, out.with_tensors(slopes)


def _variable(x: AnyTensor, tangent: AnyTensor | None) -> AnyTensor:
    """`x` under a new id, so that its other uses do not count as this argument. Tangents are
    recorded only beside tensors that are, so it needs a gradient if its tangent does."""
    if tangent is None or not (tangent._status.needs_grad or tangent._status.has_origin):
        return bind(IDENTITY, x, name="jvp")
    if not tangent._status.is_transient:
        return bind(ALONGSIDE, x, tangent, name="jvp")
    return retyped(
        bind(ALONGSIDE, x, tangent, name="jvp"), TAPED if x._status.is_taped else REMEMBERED
    )


def _like_primal(out: AnyTensor, tangent: AnyTensor | None) -> AnyTensor:
    """The tangent of `out`, traced or recorded just as `out` is, and zeros in place of `None`."""
    status = out._status
    tangent = filled_like("jvp", out, 0) if tangent is None else tangent
    if status.needs_grad and tangent._status.needs_grad:
        # An output that a backward pass saved is linked to its node only through the tensor.
        joined = alias(tangent, tangent._status, merge([tangent._node, out._node]))
        return retyped(joined, status.but(is_parameter=False))
    twin = alias(tangent, status if status.has_origin else DATA.but(is_taped=status.is_taped), None)
    twin._origin = getattr(out, "_origin", None)
    return twin


@overload
def vjp(f: Grad[Any, ...], *primals: *Primals) -> tuple[Any, Callable[[Any], tuple[*Primals]]]: ...
@overload
def vjp(
    f: Callable[..., NoTensor], *primals: *Primals
) -> tuple[Any, Callable[[Any], tuple[*Primals]]]: ...
@overload
def vjp(
    f: Callable[..., object], *primals: *Primals
) -> tuple[Result, Callable[[AnyTensor], tuple[*Primals]]]: ...
def vjp(f: Callable[..., Any], *primals: *Primals) -> tuple[Any, Callable[[Any], Any]]:
    """Computes `f(*primals)`, and a function that multiplies a vector by its Jacobian.

    That function takes a gradient for the result, and gives those of the arguments by reverse mode.

    Args:
        f: A function that returns a tensor, or a tree of them. It runs under `enable_grad`.
        *primals: The arguments of `f`: each a `Float` tensor, or a tree of them.

    Returns:
        `(out, pullback)`. `pullback(cotangent)` takes the structure and the shapes of `out`, and
        gives a tuple with those of `primals`. It can be called any number of times.

    >>> out, pullback = sg.vjp(lambda x: x**2, sg.tensor([1.0, 3.0]))
    >>> pullback(sg.tensor([1.0, 0.5]))[0].tolist()
    [2.0, 3.0]
    """
    arguments.check_function("vjp", f, "(f, x)")
    call = Reversed(arguments.differentiable("vjp", primals, "primals"), lambda x: f(*x))

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = arguments.directions(call.outputs, cotangent, "cotangent")
        return tuple(call.inputs.with_tensors(call.gradients(seeds)))

    return call.values(), pullback


class Reversed:
    """One call of `f`, from a tree to a tree, whose tape is kept."""

    def __init__(self, inputs: Tree, f: Callable[[Any], Any]) -> None:
        self.inputs, self._pullback = inputs, Pullback(inputs.op)
        with self._pullback.running():
            self._own = [*map(self._pullback.variable, inputs.tensors)]
            self.outputs = arguments.results(inputs.op, f(inputs.with_tensors(self._own)))
        self._pullback.finish(self.outputs.tensors)
        self._pullback.outlive(self._own)

    def values(self) -> Any:
        is_taped = any(x._status.is_taped for x in self.inputs.tensors)
        return self.outputs.map(lambda x: self._pullback.value(x, is_taped))

    def gradients(self, seeds: Sequence[AnyTensor | None]) -> list[AnyTensor]:
        """For each tensor of the inputs, from a seed or `None` for each of the outputs."""
        store = self._pullback.gradients(seeds, self._own, retain=True)
        pairs = zip(self._own, self.inputs.tensors, strict=True)
        grads = [self._pullback.gradient(store, x, given._status.is_taped) for x, given in pairs]
        marked = [x for x in seeds if x is not None and x._status.has_origin]
        if not marked or not context.grad_mode.is_enabled:
            return grads
        return [bind(ALONGSIDE, x, *marked, name=self.inputs.op) for x in grads]

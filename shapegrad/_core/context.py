"""What a thread does with its operations: whether it records them, and who interprets them."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from shapegrad._backends.backend import Array
from shapegrad._backends.world import world
from shapegrad._core.host import HostAction
from shapegrad._core.status import ENABLE_GRAD, NO_GRAD, RECORDING, GradMode
from shapegrad._core.tape import Node

if TYPE_CHECKING:
    from shapegrad._core.batched import Level
    from shapegrad._core.forward import Forward
    from shapegrad._core.gradients import GradientStore
    from shapegrad._core.primitive import Call
    from shapegrad._core.value import Value

__all__ = ["enable_grad", "is_grad_enabled", "no_grad"]

Function = TypeVar("Function", bound=Callable[..., Any])


class Interpreter:
    """Stands between `bind` and the kernels, inside its `with` block.

    Interpreters nest, and each method hands its work to the next one out. The outermost is
    `Eager`. Forward mode, profiling, anomaly detection, abstract evaluation and capture each
    override a few.
    """

    outer: Interpreter

    def __enter__(self) -> Self:
        self.outer, context.interpreter = context.interpreter, self
        return self

    def __exit__(self, *exception: object) -> None:
        context.interpreter = self.outer

    def process(self, call: Call, inputs: Sequence[Any]) -> Any:
        """Applies a whole operation, and returns its output tensors on their tape."""
        return self.outer.process(call, inputs)

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        """Computes only the arrays of an operation's outputs."""
        return self.outer.evaluate(call, inputs)

    def differentiate(self, node: Node, grads: GradientStore) -> None:
        """Runs an operation's closure in a backward pass."""
        self.outer.differentiate(node, grads)

    def add_constant(self, array: Array) -> None:
        """Is called for each array that came from Python, as in `sg.tensor`."""
        self.outer.add_constant(array)

    def on_host(self, action: HostAction) -> Any:
        """Does the action, and returns its numbers. A compiled function does it on every call."""
        return self.outer.on_host(action)

    def atomically(self, action: HostAction, work: Callable[[Any], None]) -> None:
        """`work(on_host(action))`, done wholly or not at all. If `work` is interrupted, it is
        called again, and must go on from where it stopped."""
        self.outer.atomically(action, work)

    def call_user(self, name: str, function: Callable[..., Any], *args: object) -> Any:
        """`function(*args)`, which may read the values of its tensors even in a compiled function.
        It returns a list of tensors and `None`."""
        return self.outer.call_user(name, function, *args)

    def depend_on(self, state: object, *names: str) -> None:
        """A compiled function is captured again once these attributes of `state` have changed."""
        self.outer.depend_on(state, *names)

    def refuse_capture(self, op: str, cause: str) -> None:
        """Raises inside a compiled function, for what a replay could not repeat."""
        self.outer.refuse_capture(op, cause)

    def check_readable(self, op: str, x: Value) -> None:
        """Raises if Python may not read the values of this tensor."""
        self.outer.check_readable(op, x)

    def size_from_values(self, op: str, x: Value) -> Any:
        """A symbolic size for a length that the values of `x` decide, or `None` to read them."""
        return self.outer.size_from_values(op, x)

    def allows_replay(self) -> bool:
        """False if it must see each operation, so that a compiled function runs its Python."""
        return self.outer.allows_replay()


class Context(threading.local):
    interpreter: Interpreter  # `bind` supplies the default
    grad_mode: GradMode = RECORDING
    products_in_bf16 = False  # inside `matmul_precision(bf16)`
    outer_precisions: tuple[bool, ...] = ()  # that setting outside each such block
    skips_init = False  # inside `nn.skip_init`
    is_internal = False  # the operations that run now are parts of another
    is_exporting = False  # `export_onnx` is running its function
    is_replay = False  # a checkpoint is running its function for the second time
    inlines_compiled = False  # a compiled function runs eagerly, in place of a capture
    is_transformed = False  # a function of `grad`, `jvp`, `vmap` or their like is running
    new_traces: set[int] | None = None  # if set, `trace` adds the ids of new variables to it
    forwards: tuple[Forward, ...] = ()  # the calls of `jvp` that are running
    pass_levels: frozenset[Level] | None = None  # the `vmap` calls around a running backward pass

    def __init__(self) -> None:
        self.outer_modes: list[GradMode] = []  # the mode outside each `no_grad` and `enable_grad`


context = Context()


class changed:
    """Sets attributes of `context` for the length of a `with` block.

    It is no generator, because one that is interrupted restores them late, when it is collected.
    """

    def __init__(self, **settings: object) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._before = {name: getattr(context, name) for name in self._settings}
        vars(context).update(self._settings)

    def __exit__(self, *exception: object) -> None:
        vars(context).update(self._before)


def refuse_reading(op: str) -> None:
    """Call this before a tensor's values reach Python."""
    context.interpreter.refuse_capture(
        op,
        "a tensor's value is read in Python, which a replay cannot repeat. Return the tensor and "
        "read it outside, or choose with sg.where() in place of `if`",
    )


def meet_ranks(op: str, facts: Sequence[str] = (), number: float = 0) -> list[float]:
    """Calls `World.meet`, or raises inside a compiled function, which cannot replay that."""
    context.interpreter.refuse_capture(
        op, "a replay cannot talk to other ranks. Return the gradients, and do it outside"
    )
    return world().meet(op, facts, number)


class Scope:
    """A context manager that is also a decorator."""

    _arguments = ""  # as a message should show them

    def __call__(self, function: Function) -> Function:
        # The body of these runs after the call returns, in turns with the caller's own code.
        deferred = (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
        if any(is_kind(function) for is_kind in deferred):
            name = type(self).__name__
            raise TypeError(
                f"{name}: cannot decorate {function.__name__}, which yields or awaits: "
                f"use `with sg.{name}({self._arguments}):` inside it, "
                "around the work between its pauses"
            )

        @functools.wraps(function)
        def decorated(*args: object, **kwargs: object) -> object:
            with cast(Any, self):
                return function(*args, **kwargs)

        return cast(Function, decorated)


class _GradScope(Scope):
    _mode: ClassVar[GradMode]

    def __enter__(self) -> None:
        context.outer_modes.append(context.grad_mode)
        context.grad_mode = self._mode

    def __exit__(self, *exception: object) -> None:
        context.grad_mode = context.outer_modes.pop()


class no_grad(_GradScope):
    """Turns recording off in this thread, as a context manager or a decorator.

    Results inside it are constants, though they keep their tape type. Inference does not need it,
    since a model that is given untraced tensors records nothing anyway.

    >>> x = sg.tensor(3.0).trace()
    >>> with sg.no_grad():
    ...     scale = x * 2
    >>> scale.requires_grad, (x * scale).backward()[x].item()
    (False, 6.0)
    """

    _mode = NO_GRAD


class enable_grad(_GradScope):
    """Records whatever this thread computes from a trainable parameter, even without `trace`.

    It is a context manager or a decorator, and undoes an outer `no_grad`. The results keep the type
    `NoneTape`, so the loss needs one `trace()` before `backward()`. Inside the block, such a value
    needs `detach()` before `numpy()`.

    >>> layer, x = nn.Linear(3, 1), sg.ones((4, 3))
    >>> with sg.enable_grad():
    ...     loss = layer(x).sum()
    >>> loss.trace().backward()[layer.bias].tolist()
    [4.0]
    """

    _mode = ENABLE_GRAD


def is_grad_enabled() -> bool:
    """Tells whether this thread records the operations on traced tensors.

    Returns:
        `False` inside `no_grad`, unless an `enable_grad` inside that has undone it. It is also
        `False` during a backward pass without `create_graph`.

    >>> with sg.no_grad():
    ...     sg.is_grad_enabled()
    False
    """
    return context.grad_mode.is_enabled

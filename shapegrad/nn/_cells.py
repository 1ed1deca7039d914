"""Recurrent cells: one step at a time, for loops of your own."""

from collections.abc import Sequence
from typing import Any, Generic

from shapegrad._core.abstract import with_known_shape
from shapegrad._core.bind import bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import create
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, check_part, show
from shapegrad._rules.symbols import Dim, differ, is_below
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import Batch, DeviceT, DTypeT
from shapegrad.nn._cell_step import CELLS, GATED_STEP
from shapegrad.nn._layer import Builtin, In, Maker, Width, on_one_tape
from shapegrad.nn._linear import linear
from shapegrad.nn._recurrent import LSTMState, Nonlinearity, checked_nonlinearity, parts_of
from shapegrad.nn._state import Parameter

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]


def _state_shape(op: str, x: Shape, inputs: Dim, width: Dim) -> Shape:
    if len(x) not in (1, 2):
        raise RankError(
            f"{op}: expected (batch, {inputs}), got {show(x)}: a cell takes one step at a time"
        )
    if differ(x[-1], inputs):
        raise ShapeError(f"{op}: expected {inputs} input features, got {x[-1]}: {show(x)}")
    return (*x[:-1], width)


def _infer_checks(
    op: str, x: TensorSpec, weight: TensorSpec, *state: TensorSpec, width: Dim
) -> Inferred:
    floats(op, x, weight, *state)
    shape = _state_shape(op, x.shape, weight.shape[-1], width)
    for part in state:
        check_part(op, "the state", part.shape, shape)
    return []


_CHECKS = Primitive("cell", _infer_checks).checks()  # which `bind` caches, unlike `_check`


class _Cell(Builtin, Generic[In, Width, DTypeT, DeviceT]):
    _cell: str
    input_size: In
    hidden_size: Width

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(input_size, hidden_size)
        inputs, width = self.input_size, self.hidden_size
        if is_below(inputs, 1) or is_below(width, 1):
            raise ShapeError(f"{self._op}: sizes must be positive, got {show((inputs, width))}")
        make, rows = Maker(self._op, dtype, device), CELLS[self._cell].gates * width
        self.weight_ih: Parameter[tuple[Any, In], DTypeT, DeviceT] = make.uniform(
            (rows, inputs), width
        )
        self.weight_hh: Parameter[tuple[Any, Width], DTypeT, DeviceT] = make.uniform(
            (rows, width), width
        )
        self.bias_ih: Parameter[tuple[Any], DTypeT, DeviceT] | Any = make.uniform(
            (rows,), width, bias
        )
        self.bias_hh: Parameter[tuple[Any], DTypeT, DeviceT] | Any = make.uniform(
            (rows,), width, bias
        )

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return _state_shape(self._op, shape, self.input_size, self.hidden_size)

    def _step(self, x: AnyTensor, given: Sequence[AnyTensor] | None) -> Sequence[AnyTensor]:
        op, cell, width = self._op, self._cell, self.hidden_size
        bind_several(_CHECKS, x, self.weight_ih, *given or (), name=op, width=width)
        shape = (*x.shape[:-1], width)
        x, *state = on_one_tape([x, *(given or [create.zeros(shape, x.dtype, x.device)])])
        seen = linear(x, self.weight_ih, self.bias_ih)
        recalled = linear(state[0], self.weight_hh, self.bias_hh)
        parts: Sequence[AnyTensor]
        if cell in ("lstm", "gru"):
            inputs = seen, recalled, state[-1]
            parts = bind_several(GATED_STEP, *inputs, name=op, is_lstm=cell == "lstm")[:-1]
        else:
            parts = CELLS[cell].step(seen, recalled, state).state
        return [with_known_shape(part, shape) for part in parts]


class _CellOfOneState(_Cell[In, Width, DTypeT, DeviceT]):
    def __call__(
        self, x: Tensor[tuple[*Batch, In], DTypeT, DeviceT, Any], state: AnyTensor | None = None
    ) -> Tensor[tuple[*Batch, Width], DTypeT, DeviceT, Any]:
        return self._step(x, None if state is None else [state])[0]


class RNNCell(_CellOfOneState[In, Width, DTypeT, DeviceT]):
    """Computes one step of an `RNN`, as in `h = cell(x, h)`.

    The next state is the nonlinearity of
    `linear(x, weight_ih, bias_ih) + linear(h, weight_hh, bias_hh)`.

    `weight_ih` has the shape `(hidden_size, input_size)`, `weight_hh` has
    `(hidden_size, hidden_size)`, and `bias_ih` and `bias_hh` have `(hidden_size,)`. All start
    uniform within `1 / sqrt(hidden_size)` of zero.

    Args:
        input_size: The number of features of the input.
        hidden_size: The number of features of the state.
        bias: Whether there are biases.
        nonlinearity: `"tanh"` or `"relu"`.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, input_size)`. The batch is optional.
        state: The previous state, of shape `(batch, hidden_size)`. It defaults to zeros.

    Returns:
        The next state, of shape `(batch, hidden_size)`.

    >>> nn.RNNCell(3, 8)(sg.zeros((2, 3))).shape
    (2, 8)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Nonlinearity = "tanh",
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self.nonlinearity = checked_nonlinearity(self._op, nonlinearity)
        super().__init__(input_size, hidden_size, bias, dtype=dtype, device=device)

    @property
    def _cell(self) -> str:  # type: ignore[override]
        return self.nonlinearity


class GRUCell(_CellOfOneState[In, Width, DTypeT, DeviceT]):
    """Computes one step of a `GRU`, as in `h = cell(x, h)`.

    The rows of each parameter hold the reset gate `r`, the update gate `z` and the candidate `n`.
    `r` scales the state's share of `n`, bias included, and the next state is `(1 - z) * n + z * h`.

    `weight_ih` has the shape `(3 * hidden_size, input_size)`, `weight_hh` has
    `(3 * hidden_size, hidden_size)`, and `bias_ih` and `bias_hh` have `(3 * hidden_size,)`. All
    start uniform within `1 / sqrt(hidden_size)` of zero.

    Args:
        input_size: The number of features of the input.
        hidden_size: The number of features of the state.
        bias: Whether there are biases.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, input_size)`. The batch is optional.
        state: The previous state, of shape `(batch, hidden_size)`. It defaults to zeros.

    Returns:
        The next state, of shape `(batch, hidden_size)`.

    >>> cell, x = nn.GRUCell(3, 8), sg.zeros((2, 3))
    >>> cell(x, cell(x)).shape
    (2, 8)
    """

    _cell = "gru"


class LSTMCell(_Cell[In, Width, DTypeT, DeviceT]):
    """Computes one step of an `LSTM`, as in `h, c = cell(x, (h, c))`.

    The rows of each parameter hold the input gate `i`, the forget gate `f`, the candidate `g` and
    the output gate `o`. The next state is `c = f * c + i * g` and `h = o * tanh(c)`.

    `weight_ih` has the shape `(4 * hidden_size, input_size)`, `weight_hh` has
    `(4 * hidden_size, hidden_size)`, and `bias_ih` and `bias_hh` have `(4 * hidden_size,)`. All
    start uniform within `1 / sqrt(hidden_size)` of zero.

    Args:
        input_size: The number of features of the input.
        hidden_size: The number of features of the state.
        bias: Whether there are biases.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, input_size)`. The batch is optional.
        state: The previous `(h, c)`, each of shape `(batch, hidden_size)`. It defaults to zeros.

    Returns:
        The next `LSTMState`, whose `h` and `c` have the shape `(batch, hidden_size)`.

    >>> h, c = nn.LSTMCell(3, 8)(sg.zeros((2, 3)))
    >>> h.shape
    (2, 8)
    """

    _cell = "lstm"

    def __call__(
        self,
        x: Tensor[tuple[*Batch, In], DTypeT, DeviceT, Any],
        state: tuple[AnyTensor, AnyTensor] | None = None,
    ) -> LSTMState[tuple[*Batch, Width], DTypeT, DeviceT, Any]:
        h, c = self._step(x, parts_of(self._op, state))
        return LSTMState(h, c)

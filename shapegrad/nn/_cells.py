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
    """One step of an `RNN`: `h = cell(x, h)`.

    `x` is `(batch, input_size)` and the state `(batch, hidden_size)`, or both lack the batch. A
    state that is left out is zero.

    Args:
        nonlinearity: `"tanh"` or `"relu"`.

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
    """One step of a `GRU`: `h = cell(x, h)`.

    `x` is `(batch, input_size)` and the state `(batch, hidden_size)`, or both lack the batch. A
    state that is left out is zero.

    >>> cell, x = nn.GRUCell(3, 8), sg.zeros((2, 3))
    >>> cell(x, cell(x)).shape
    (2, 8)
    """

    _cell = "gru"


class LSTMCell(_Cell[In, Width, DTypeT, DeviceT]):
    """One step of an `LSTM`: `h, c = cell(x, (h, c))`.

    `x` is `(batch, input_size)` and each part of the state `(batch, hidden_size)`, or all lack the
    batch. A state that is left out is zero.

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

"""Default collation: items of one structure become that structure, with a batch axis added."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shapegrad._backends.backend import DTYPES
from shapegrad._backends.cpu import CPU, aligned_bytes
from shapegrad._core import memory
from shapegrad._core.value import type_name
from shapegrad._ops import create, join
from shapegrad._rules import shapes
from shapegrad._rules.errors import DeviceError, DTypeError, ShapeError, TapeError
from shapegrad._rules.trees import Branches, branches, every_record
from shapegrad._tensor.tensor import AnyTensor, Tensor

_PYTHON_NUMBERS = {bool, int, float, complex}
_LARGE_BYTES = 1 << 16  # from here on, a second copy of a batch costs more than aligning the first


def collate(items: Sequence[Any], indices: Sequence[int], is_empty: bool = False) -> Any:
    """`indices` name the items in messages. With `is_empty`, the batch has none of their rows."""
    return _Collation(indices, is_empty).of(items, "")


def without_rows(batch: Any) -> Any:
    """An empty batch, from what the user's `collate` has made of a single item."""
    if isinstance(batch, Tensor | np.ndarray):
        if batch.shape[:1] == (1,):
            return batch[:0]
    elif batch is None:
        return None
    elif type(batch) is list and len(batch) == 1:
        return []
    elif found := _branches(batch):
        return found.rebuild([without_rows(x) for x in found.items])
    shape = f" of shape {shapes.show(batch.shape)}" if hasattr(batch, "shape") else ""
    raise ShapeError(
        "Loader: this rank has no item of the batch, and cannot make an empty one, because "
        f"collate gives a value ({type_name(batch)}{shape}) without a row for each item: pass "
        "drop_last=True, and a batch_size of at least the number of ranks"
    )


def _branches(x: Any) -> Branches | None:
    is_other_mapping = isinstance(x, Mapping) and not isinstance(x, dict)
    return branches(dict(x) if is_other_mapping else x, every_record)


class _Collation:
    """Each method takes one field of all the items, and the path to it, such as `['image']`."""

    def __init__(self, indices: Sequence[int], is_empty: bool) -> None:
        self._indices, self._is_empty = indices, is_empty

    def of(self, values: Sequence[Any], path: str) -> Any:
        first, kinds = values[0], set(map(type, values))
        if kinds == {tuple} and len(set(map(len, values))) == 1:  # the usual item, made quick
            columns = zip(*values, strict=True)
            return tuple([self.of(x, f"{path}[{at}]") for at, x in enumerate(columns)])
        if all(map(_is_numeric, kinds)):
            stacked = self._stacked(values, kinds, path)
            return stacked[:0] if self._is_empty else stacked
        if all(issubclass(kind, str | bytes) for kind in kinds):
            return [] if self._is_empty else list(values)
        self._check_same("structure", [*map(_structure, values)], path)
        if first is None:
            return None
        if (found := _branches(first)) is None:
            raise DTypeError(
                f"Loader: {self._name(0, path)} is a {type_name(first)}, which cannot be stacked: "
                "return an array or a tensor in its place, or pass a collate function"
            )
        names = found.keys or getattr(first, "_fields", ())
        if isinstance(first, Mapping):
            fields = {f"[{key!r}]": [x[key] for x in values] for key in names}
        elif names:
            fields = {f".{name}": [getattr(x, name) for x in values] for name in names}
        else:
            fields = {f"[{at}]": [x[at] for x in values] for at in range(len(found.items))}
        return found.rebuild([self.of(column, path + step) for step, column in fields.items()])

    def _stacked(self, values: Sequence[Any], kinds: set[type], path: str) -> AnyTensor:
        if kinds <= _PYTHON_NUMBERS:
            with contextlib.suppress(DTypeError):  # the item at fault is found below
                return create.from_host("Loader", values, None, CPU)
        if len(kinds) == 1 and isinstance(first := values[0], np.ndarray | np.generic):
            is_regular = len({(x.shape, x.dtype) for x in values}) == 1
            if is_regular and first.dtype in DTYPES:
                return _stacked_arrays(values)
        tensors = [
            x if isinstance(x, Tensor) else self._tensor(x, at, path) for at, x in enumerate(values)
        ]
        if len({x._spec for x in tensors}) > 1:
            self._check_same("shape", [shapes.show(x.shape) for x in tensors], path)
            self._check_same("dtype", [str(x.dtype) for x in tensors], path)
            self._check_same("device", [str(x.device) for x in tensors], path)
        stacked: AnyTensor = join.stack(tensors)
        if stacked._status.is_taped or stacked._status.needs_grad:
            at = next(i for i, x in enumerate(tensors) if x._status.is_taped or x.requires_grad)
            raise TapeError(
                f"Loader: {self._name(at, path)} is traced or made from a parameter, and a batch "
                "passes no gradient back: detach() it, and trace() the batch"
            )
        return memory.detach(stacked)

    def _tensor(self, data: Any, at: int, path: str) -> AnyTensor:
        try:
            return create.from_host("Loader", data, None, CPU)
        except DTypeError as error:
            kind = getattr(data, "dtype", "an int that does not fit in i64")
            raise DTypeError(
                f"Loader: {self._name(at, path)} holds {kind}, for which there is no dtype: "
                "convert it in __getitem__, or pass a collate function"
            ) from error

    def _check_same(self, what: str, found: list[str], path: str) -> None:
        other = next((at for at, x in enumerate(found) if x != found[0]), None)
        if other is not None:
            error, fix = _DIFFERENCES[what]
            raise error(
                f"Loader: the items of a batch differ in {what}: {self._name(0, path)} is "
                f"{found[0]}, and {self._name(other, path)} is {found[other]}: {fix}"
            )

    def _name(self, at: int, path: str) -> str:
        return f"item {self._indices[at]}" + f" at {path}" * bool(path)


_DIFFERENCES: dict[str, tuple[type[Exception], str]] = {
    "structure": (ShapeError, "make them alike, or pass a collate function that pads them"),
    "shape": (ShapeError, "give them one shape, or pass a collate function that pads them"),
    "dtype": (DTypeError, "convert them to one dtype in __getitem__"),
    "device": (DeviceError, "make them on one device"),
}


def _is_numeric(kind: type) -> bool:
    is_array = hasattr(kind, "__array__") and not issubclass(kind, str | bytes)
    return is_array or issubclass(kind, int | float | complex)


def _structure(x: Any) -> str:
    """A description of its outermost level, which is equal for values that go together."""
    if x is None:
        return "None"
    if _is_numeric(type(x)):
        return "a number or an array"
    if (found := _branches(x)) is None:
        return "a string" if isinstance(x, str | bytes) else f"a {type_name(x)}"
    if found.keys:
        return f"a {type_name(x)} with {', '.join(sorted(map(repr, found.keys)))}"
    return f"a {type_name(x)} of length {len(found.items)}"


def _stacked_arrays(arrays: Sequence[Any]) -> AnyTensor:
    first, count = arrays[0], len(arrays)
    if count * first.nbytes < _LARGE_BYTES or not first.shape:
        return create.from_host("Loader", np.array(arrays, first.dtype), None, CPU)
    stacked = aligned_bytes(count * first.nbytes).view(first.dtype).reshape(count, *first.shape)
    np.concatenate(arrays, out=stacked.reshape(-1, *first.shape[1:]))
    return memory.upload(stacked, CPU)

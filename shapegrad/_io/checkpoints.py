"""`save` and `load`. The format is described in docs/checkpoints.md."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shapegrad._backends.devices import Device, backend_of
from shapegrad._backends.world import has_joined, world
from shapegrad._core.context import refuse_reading
from shapegrad._core.memory import to_host
from shapegrad._io import files
from shapegrad._io.files import PathLike
from shapegrad._io.npz import Arrays
from shapegrad._ops import create, random
from shapegrad._rules.dtypes import i32, i64
from shapegrad._rules.errors import CheckpointError, ShapegradError, warn
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn import _hidden, _loading
from shapegrad.nn._module import AnyParameter, Module, Wrapper
from shapegrad.optim._optimizer import Optimizer, ParameterState

__all__ = ["load", "load_tensors", "save", "save_tensors"]

_FORMATS = "1", "2"  # the second adds `rank_random`, and is written only where that is needed
_FORMAT_KEY, _TRAINING_KEY = "shapegrad.format", "shapegrad.training"
_OPTIMIZER = "optimizer/"  # starts the name of each of its arrays


@dataclass
class _Training:
    """What resuming needs, beside the arrays."""

    optimizer: str
    steps: int
    rates: list[float | None]  # the optimizer's and then each group's, unless it is a schedule
    parameter_steps: dict[str, int]
    random: Sequence[int]  # the stream's key, and the count of draws
    rank_random: Sequence[Sequence[int]] | None = None  # that of each rank, if they differ

    def __post_init__(self) -> None:
        streams = [self.random, *(self.rank_random or ())]
        counts = [self.steps, *self.parameter_steps.values(), *(draws for _, draws in streams)]
        is_sound = (
            all(type(count) is int and 0 <= count < 2**62 for count in counts)
            and all(rate is None or 0 <= rate < math.inf for rate in self.rates)
            and all(type(key) is int for key, _ in streams)
        )
        if not is_sound:
            raise ValueError("a count or a rate is out of range")


def save(path: PathLike, model: Module, optimizer: Optimizer | None = None) -> None:
    """Writes the model's state, and with an optimizer all that resuming needs.

    The format is `.npz` by that suffix, and otherwise safetensors. An earlier file stays whole
    until the new one is.
    """
    save_with_streams(path, model, optimizer, [random.stream()])


def save_with_streams(
    path: PathLike, model: Module, optimizer: Optimizer | None, streams: list[tuple[int, int]]
) -> None:
    """`save`, given where the random numbers of each rank stand."""
    _check_arguments("save", model, optimizer)
    refuse_reading("save")
    arrays = _weights(model)
    metadata = {_FORMAT_KEY: "1"}
    if optimizer is not None:
        steps = {}
        for name, parameter in _trained("save", model, optimizer).items():
            if state := optimizer._states.get(parameter):
                steps[name] = state.steps
                for part, array in zip(state.names, state.arrays, strict=True):
                    arrays[f"{_OPTIMIZER}{name}/{part}"] = parameter._spec.backend.to_host(array)
        rates = [optimizer._lr, *(group.lr for group in optimizer._groups)]
        numbers = [None if rate is None or callable(rate) else float(rate) for rate in rates]
        training = _Training(optimizer._name, optimizer.steps, numbers, steps, streams[0])
        if len(set(streams)) > 1:
            metadata[_FORMAT_KEY], training.rank_random = "2", streams
        fields = {name: x for name, x in asdict(training).items() if x is not None}
        metadata[_TRAINING_KEY] = json.dumps(fields)
    files.write("save", path, arrays, metadata)


def load(
    path: PathLike, model: Module, optimizer: Optimizer | None = None, strict: bool = True
) -> None:
    """Reads a checkpoint, or any file of weights, into the model's dtype and device.

    With an optimizer it resumes: that one's state, step count and learning rate, and this
    thread's random numbers, continue from the save. Everything is checked first, and nothing
    changes if that fails. `strict=False` allows missing and extra names.
    """
    _check_arguments("load", model, optimizer)
    arrays, metadata = files.read("load", path)
    if metadata.get(_FORMAT_KEY, "1") not in _FORMATS:
        raise CheckpointError(
            f"load: {path} has format {metadata[_FORMAT_KEY]}, and this version reads "
            f"{' and '.join(_FORMATS)}: upgrade shapegrad"
        )
    op = f"load: {path}"
    weights = {name: x for name, x in arrays.items() if not name.startswith(_OPTIMIZER)}
    parts = {x.removeprefix(_OPTIMIZER): arrays[x] for x in arrays if x not in weights}
    targets = model._targets(op)
    may_be_prefixed = _FORMAT_KEY in metadata or isinstance(model, Wrapper)
    if is_prefixed := may_be_prefixed and _loading.has_wrapper_prefix(targets, weights):
        weights, parts = map(_loading.without_wrapper_prefix, (weights, parts))
    writes, problems = _loading.checked(op, targets, weights, strict)
    if optimizer is None:
        return _loading.commit(op, writes, problems)

    training = _training(path, metadata)
    if is_prefixed:
        training.parameter_steps = _loading.without_wrapper_prefix(training.parameter_steps)
    states = _states(model, optimizer, training, parts, strict, problems)
    stream = None if problems else _own_stream(op, training)

    def resume() -> None:
        optimizer._states, optimizer._steps = states, training.steps
        own, *groups = training.rates
        if own is not None and not callable(optimizer._lr):
            optimizer.lr = own
        for group, rate in zip(optimizer._groups, groups, strict=True):
            group.lr = group.lr if rate is None or callable(group.lr) else rate
        if stream is not None:
            random.resume((stream[0], stream[1]))

    return _loading.commit(op, writes, problems, resume)


def _own_stream(op: str, training: _Training) -> Sequence[int] | None:
    """Where this rank's random numbers go on, or `None` if they stay as they are."""
    streams = training.rank_random
    if streams:
        rank, size = world().rank, world().size
        if size != len(streams):
            warn(
                f"{op}: it has the random numbers of {len(streams)} ranks, and this job has "
                f"{size}, so the run will not continue bit for bit. A rank that is in the file "
                f"takes its stream, and any other keeps its own. Launch {len(streams)} ranks to "
                "repeat the run"
            )
        return streams[rank] if rank < len(streams) else None
    has_own_seed = random.is_seeded() and random.stream()[0] != training.random[0]
    if has_own_seed and has_joined() and world().rank > 0:
        warn(
            f"{op}: it has one stream of random numbers, which replaces the seed of rank "
            f"{world().rank}, so all ranks will draw alike. Save with distributed.save, which "
            "keeps each rank's stream, or call sg.seed after loading"
        )
    return training.random


def _check_arguments(op: str, model: object, optimizer: object) -> None:
    if not isinstance(model, Module) or not isinstance(optimizer, Optimizer | None):
        raise TypeError(
            f"{op}: expected {op}(path, model, optimizer), got {type(model).__name__} and "
            f"{type(optimizer).__name__}: for a dict of tensors, use {op}_tensors"
        )


def _weights(model: Module) -> Arrays:
    _hidden.check(model)
    stored = model._stored(ties=False)
    if problem := _loading.shared_names(stored):
        raise CheckpointError(f"save: {problem}")
    for name, _ in stored:
        if name.startswith(_OPTIMIZER):
            raise CheckpointError(f"save: {name} is reserved for the optimizer's state: rename it")
    return {name: to_host(x) for name, x in stored}


def _trained(op: str, model: Module, optimizer: Optimizer) -> dict[str, AnyParameter]:
    """The optimizer's parameters, by their names in the model."""
    own = optimizer._parameters()
    named = {name: x for name, x in model.named_parameters() if x in own}
    if len(named) < len(own):
        raise CheckpointError(
            f"{op}: {len(own) - len(named)} of the optimizer's parameters are not in the model: "
            "pass a module that holds them all"
        )
    return named


def _training(path: PathLike, metadata: dict[str, str]) -> _Training:
    if _TRAINING_KEY not in metadata:
        raise CheckpointError(f"load: {path} has no optimizer's state: load it without one")
    try:
        return _Training(**json.loads(metadata[_TRAINING_KEY]))
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise CheckpointError(f"load: the metadata of {path} is damaged ({error})") from error


def _states(
    model: Module,
    optimizer: Optimizer,
    training: _Training,
    parts: Arrays,
    strict: bool,
    problems: list[str],
) -> dict[AnyParameter, ParameterState]:
    parameters, states = _trained("load", model, optimizer), {}
    if (training.optimizer, len(training.rates) - 1) != (optimizer._name, len(optimizer._groups)):
        problems.append(
            f"the optimizer: expected {optimizer._name} with {len(optimizer._groups)} groups, "
            f"got {training.optimizer} with {len(training.rates) - 1}"
        )
        return {}
    arrays = {_OPTIMIZER + name: x for name, x in parts.items()}
    unread = set(arrays)
    for name, steps in training.parameter_steps.items():
        if name not in parameters:
            continue
        expected = optimizer._saved_like(parameters[name], steps)
        state = states[parameters[name]] = ParameterState(list(expected), [], steps)
        for part, like in expected.items():
            unread.discard(key := f"{_OPTIMIZER}{name}/{part}")
            try:
                if key not in arrays:
                    raise CheckpointError(f"{key}: missing: use the options that it was saved with")
                state.arrays.append(_loading.converted(key, arrays[key], like)._array)
            except ShapegradError as error:
                problems.append(str(error))
    problems += [f"{key}: the optimizer has no such state" for key in sorted(unread) if strict]
    return states


def load_tensors(path: PathLike, device: Device | None = None) -> dict[str, AnyTensor]:
    """Every tensor in a file, in its stored dtype. Integers of other widths are widened."""
    backend, (arrays, _) = backend_of("load_tensors", device), files.read("load_tensors", path)
    tensors: dict[str, AnyTensor] = {}
    for name in list(arrays):
        array = arrays.pop(name)  # so that the file's copy is freed as this goes
        is_odd = array.dtype.kind in "iu" and array.dtype.name not in ("uint8", "int32", "int64")
        dtype = None if not is_odd else i32 if array.itemsize < 4 else i64
        try:
            tensors[name] = create.from_host(name, array, dtype, backend)
        except ShapegradError as error:
            raise CheckpointError(f"load_tensors: cannot read {path}: {error}") from None
    return tensors


def save_tensors(path: PathLike, d: Mapping[str, AnyTensor | np.ndarray[Any, Any]]) -> None:
    """Writes tensors or NumPy arrays by name, as `save` does."""
    if not isinstance(d, Mapping) or not all(isinstance(name, str) for name in d):
        raise TypeError(
            "save_tensors: expected save_tensors(path, d), with a dict from names to tensors"
        )
    refuse_reading("save_tensors")
    cpu = backend_of("save_tensors", None)
    values = {
        k: x if isinstance(x, Tensor) else create.from_host(f"save_tensors: {k}", x, None, cpu)
        for k, x in d.items()
    }
    files.write("save_tensors", path, {name: to_host(x) for name, x in values.items()}, {})

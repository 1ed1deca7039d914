"""`save` and `load`. The format is described in docs/checkpoints.md."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TypeAlias

from shapegrad._backends.world import has_joined, world
from shapegrad._core.context import refuse_reading
from shapegrad._core.memory import to_host
from shapegrad._io import reading, writing
from shapegrad._io.npz import Arrays
from shapegrad._io.replacing import PathLike
from shapegrad._ops import arguments, random
from shapegrad._rules.errors import CheckpointError, ShapegradError, warn
from shapegrad.nn import _hidden, _loading
from shapegrad.nn._loading import Load, LoadReport, Stored
from shapegrad.nn._module import AnyParameter, AnyState, Module, Wrapper
from shapegrad.nn._state import Buffer
from shapegrad.optim._optimizer import Optimizer, ParameterState

__all__ = ["load", "save"]

Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]

_FORMATS = "1", "2"  # the second adds `rank_random`, and is written only where that is needed
_FORMAT_KEY, _TRAINING_KEY = "shapegrad.format", "shapegrad.training"
_PARTIAL_KEY = "shapegrad.trainable_only"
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


def save(
    path: PathLike, model: Module, optimizer: Optimizer | None = None, trainable_only: bool = False
) -> None:
    """Writes a model's parameters and buffers to a file, and with an optimizer all that resuming
    needs.

    An earlier file is replaced only once the new one is complete.

    Args:
        path: The file. Its format is `.npz` if it has that suffix, and otherwise safetensors.
        model: Any module.
        optimizer: One whose parameters are all in the model. Its state, step count and learning
            rates are saved, with the state of this thread's random numbers. A schedule is not.
        trainable_only: Whether to leave out the frozen parameters, and the buffers that have not
            changed since they were made or read from a whole checkpoint. `load` then expects the
            model to have those already.

    >>> model = nn.add_lora(nn.Sequential(nn.Linear(4, 2)), "0", rank=1)
    >>> sg.save("adapters.safetensors", model, trainable_only=True)
    >>> sorted(sg.load_tensors("adapters.safetensors"))
    ['0.lora_A.weight', '0.lora_B.weight']
    """
    save_with_streams(path, model, optimizer, trainable_only, [random.stream()])


def save_with_streams(
    path: PathLike,
    model: Module,
    optimizer: Optimizer | None,
    trainable_only: bool,
    streams: list[tuple[int, int]],
) -> None:
    """Does the work of `save`. `streams` has the state of each rank's random numbers."""
    _check_arguments("save", model, optimizer)
    refuse_reading("save")
    arrays = _weights(model, arguments.flag("save", "trainable_only", trainable_only))
    metadata = {_FORMAT_KEY: "1"} | ({_PARTIAL_KEY: "true"} if trainable_only else {})
    if optimizer is not None:
        steps = {}
        for name, parameter in _trained("save", model, optimizer).items():
            if (state := optimizer._states.get(parameter)) and name in arrays:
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
    writing.write("save", path, arrays, metadata)
    for parameter in () if trainable_only else model.parameters():
        if parameter._has_changed():
            parameter._mark_known()


def load(
    path: PathLike,
    model: Module,
    optimizer: Optimizer | None = None,
    strict: bool = True,
    rename: Rename | None = None,
    frozen: bool = False,
) -> LoadReport:
    """Reads a checkpoint, or any file of weights, into a model, in the model's dtype and device.

    It reads one tensor at a time, and nothing changes if it fails at any point. The model never
    depends on the file afterwards. It runs no code from the file, and so refuses a pickle.

    Args:
        path: A safetensors file, an `.npz`, an index of shards, or a folder that holds
            `model.safetensors` or `model.safetensors.index.json`.
        model: Any module. One that was made inside `nn.skip_init()` takes the least memory.
        optimizer: With one, training resumes: the optimizer's state, step count and learning rate,
            and this thread's random numbers, continue from the save.
        strict: Whether a missing or an extra name is an error. A file that was saved with
            `trainable_only` may always lack frozen parameters and buffers.
        rename: A function from each name in the file to the model's, or a dict of those that
            differ. `None` in place of a name leaves that tensor out.
        frozen: Whether to freeze the parameters that are loaded. Weights that the file has in 16
            bits then stay so in memory, while their dtype and their arithmetic are the model's.

    Returns:
        A report, with the names that were left out in the lists `missing` and `unexpected`.

    Raises:
        CheckpointError: If the file is missing, cannot be read, or does not fit the model.

    >>> layer = nn.Linear(3, 2)
    >>> sg.save_tensors("model.safetensors", {"w": sg.ones((2, 3), sg.bf16)})
    >>> sg.load("model.safetensors", layer, strict=False, rename={"w": "weight"}, frozen=True)
    LoadReport(missing=['bias'], unexpected=[])
    >>> layer.weight.dtype is sg.f32, layer.weight.requires_grad
    (True, False)
    """
    _check_arguments("load", model, optimizer)
    if frozen and optimizer is not None:
        raise ValueError(
            "load: frozen=True would freeze what the optimizer is to train: pass it only when "
            "loading the base, and resume without it"
        )
    op = f"load: {path}"
    loading = Load(op, model._targets(op), strict, arguments.flag("load", "frozen", frozen))
    with reading.opened("load", path) as (arrays, metadata):
        if metadata.get(_FORMAT_KEY, "1") not in _FORMATS:
            raise CheckpointError(
                f"load: {path} has format {metadata[_FORMAT_KEY]}, and this version reads "
                f"{' and '.join(_FORMATS)}: upgrade shapegrad"
            )
        names = _renamed(op, [x for x in arrays if not x.startswith(_OPTIMIZER)], rename)
        may_be_prefixed = _FORMAT_KEY in metadata or isinstance(model, Wrapper)
        if may_be_prefixed and _loading.has_wrapper_prefix(loading.targets, names):
            names = {_loading.without_wrapper_prefix(new): old for new, old in names.items()}
        is_partial = _PARTIAL_KEY in metadata
        state = {new: arrays[old] for new, old in names.items()}
        loading.stage(state, may_lack=lambda x: is_partial and not x.requires_grad)
        resume = optimizer and _resumer(
            loading, model, optimizer, _training(path, metadata), arrays, names
        )

    def finish() -> None:
        for x in loading.values:
            if not is_partial:
                x._mark_known()
        if resume:
            resume()

    return loading.commit(finish)


def _renamed(op: str, names: list[str], rename: Rename | None) -> dict[str, str]:
    """Maps each name after renaming to the name that the file has."""
    if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
        raise TypeError(f"load: rename must be a function or a dict, got {type(rename).__name__}")
    if isinstance(rename, Mapping) and rename and names and not any(x in rename for x in names):
        warn(
            f"{op}: no key of rename is a name in the file, which has {_loading.listed(names)}. A "
            "dict maps whole names: to change a part of each, pass a function"
        )
    renamed: dict[str, str] = {}
    for old in names:
        new = (rename or {}).get(old, old) if not callable(rename) else rename(old)
        if not isinstance(new, str | None):
            raise TypeError(f"load: rename must give a name or None, got {new!r} for {old}")
        if new is not None and renamed.setdefault(new, old) != old:
            raise CheckpointError(
                f"{op}: rename gives {new} for both {renamed[new]} and {old}, and the model is "
                "unchanged: give one of them another name, or None to leave it out"
            )
    return renamed


def _resumer(
    loading: Load,
    model: Module,
    optimizer: Optimizer,
    training: _Training,
    arrays: Mapping[str, Stored],
    names: Mapping[str, str],
) -> Callable[[], None]:
    """Reads and checks the optimizer's state, and returns the function that installs it."""
    trained = _trained("load", model, optimizer)
    parameters = {names[name]: x for name, x in trained.items() if name in names}
    states = _states(loading, optimizer, training, parameters, arrays)
    stream = None if loading.problems else _own_stream(loading.op, training)

    def resume() -> None:
        optimizer._states, optimizer._steps = states, training.steps
        own, *groups = training.rates
        if own is not None and not callable(optimizer._lr):
            optimizer.lr = own
        for group, rate in zip(optimizer._groups, groups, strict=True):
            group.lr = group.lr if rate is None or callable(group.lr) else rate
        if stream is not None:
            random.resume((stream[0], stream[1]))

    return resume


def _own_stream(op: str, training: _Training) -> Sequence[int] | None:
    """The random state that this rank resumes from, or `None` if it keeps its current one."""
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


def _weights(model: Module, trainable_only: bool) -> Arrays:
    _hidden.check(model)
    stored = model._stored(ties=False)
    if problem := _loading.shared_names(stored):
        raise CheckpointError(f"save: {problem}")
    for name, _ in stored:
        if name.startswith(_OPTIMIZER):
            raise CheckpointError(f"save: {name} is reserved for the optimizer's state: rename it")
    kept = {name: x for name, x in stored if not trainable_only or _is_trained(x)}
    if lost := [name for name, x in stored if name not in kept and x._has_changed()]:
        warn(
            f"save: trainable_only=True leaves out {_loading.listed(lost)}, which changed after "
            "loading and are frozen now, so that change would be lost. Save the whole model, or "
            "save before freezing them or merging adapters"
        )
    if trainable_only and not kept:
        raise CheckpointError(
            "save: the model has no trainable parameter, so trainable_only=True would save "
            "nothing: unfreeze some, or save the whole model"
        )
    return {name: to_host(x) for name, x in kept.items()}


def _is_trained(x: AnyState) -> bool:
    """Running statistics change in training, even where the weights beside them are frozen."""
    return x._has_changed() if isinstance(x, Buffer) else x.requires_grad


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
    loading: Load,
    optimizer: Optimizer,
    training: _Training,
    parameters: Mapping[str, AnyParameter],
    arrays: Mapping[str, Stored],
) -> dict[AnyParameter, ParameterState]:
    """`parameters` are by their names in the file."""
    problems, states = loading.problems, {}
    if (training.optimizer, len(training.rates) - 1) != (optimizer._name, len(optimizer._groups)):
        problems.append(
            f"the optimizer: expected {optimizer._name} with {len(optimizer._groups)} groups, "
            f"got {training.optimizer} with {len(training.rates) - 1}"
        )
        return {}
    unread = {name for name in arrays if name.startswith(_OPTIMIZER) and loading.strict}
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
    problems += [f"{key}: the optimizer has no such state" for key in sorted(unread)]
    return states

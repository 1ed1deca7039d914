"""Calling the library's own code, on arguments that are known only in part."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shapegrad._core.context import changed
from shapegrad._core.status import NO_GRAD
from shapegrad._core.value import Value
from shapegrad._follow import axis_order, defaults, hidden_sizes, provenance, stand_ins
from shapegrad._follow.findings import RAISES, Cause, Finding, Site
from shapegrad._follow.interpreter import Following
from shapegrad._follow.joins import join, options_of
from shapegrad._follow.paths import Raised, fail, for_each_case, forks_in, target_of
from shapegrad._follow.provenance import Provenance, TapeDoubt
from shapegrad._follow.state import OPERATION_STEPS, run
from shapegrad._follow.values import (
    MAX_ITEMS,
    MAX_NESTING,
    MISSING,
    OTHERS,
    SCALARS,
    Doubt,
    Either,
    Opaque,
    Parts,
    Several,
    Size,
    Unknown,
    hidden_size,
    rebuilt,
)
from shapegrad._ops.move import reshape
from shapegrad._ops.split import split, unstack
from shapegrad._rules import dtypes, shapes, symbols
from shapegrad._rules.cases import Outcomes, Undecided, explore
from shapegrad._rules.errors import ShapeError, TapeError
from shapegrad._rules.symbols import MAX_REPETITIONS, Polynomial, Symbolic
from shapegrad._tensor.gradients import Gradients
from shapegrad.distributions import Distribution
from shapegrad.nn._layer import Builtin
from shapegrad.nn._module import Module
from shapegrad.optim import Optimizer

_WORDED = re.compile(r"[\w\[\]= .]+: ")  # a message that starts with the name of its operation
_TRACKED = Value, Module, Gradients, Distribution  # what has a provenance
_MAX_TERMS = 6  # of a symbolic size. A longer one is replaced by a new name.


def apply(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    has_effects: bool = False,
) -> Any:
    """Calls a function of the library. With `has_effects` it is run once and not for each case."""
    names, count = list(kwargs or ()), len(args)
    values = [*args, *(kwargs or {}).values()]
    if OTHERS in names or Several in map(type, args):
        return unchecked(run.cause("it is not known what arguments this has"))

    def in_one_case(*values: Any) -> Any:
        args, kwargs = values[:count], dict(zip(names, values[count:], strict=True))
        if (unknown := stand_ins.first_unknown(values)) is None:
            return _Operation(function, args, kwargs, has_effects).result()
        try:
            return apply(function, *stand_ins.filled(function, args, kwargs), has_effects)
        except Undecided:
            return unchecked(unknown.cause)

    return over_cases(in_one_case, *values)


def over_cases(operation: Callable[..., Any], *values: Any) -> Any:
    """`for_each_case` for an operation, which counts as unchecked if a rank stays unknown."""
    forks = forks_in(values, {}, 3)
    result = for_each_case(operation, *values, depth=2) if forks else operation(*values)
    ranks = [fork.cause for fork in forks if fork.doubt is Doubt.RANK and len(fork.live) > 1]
    for cause in ranks or ([result.cause] if forks and type(result) is Unknown else []):
        run.count_unchecked(cause)
    return result


def unchecked(cause: Cause) -> Unknown:
    run.count_unchecked(cause)
    return Unknown(cause)


@dataclass
class _Operation:
    """One call, with no `Unknown` or `Either` among its arguments."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    has_effects: bool
    operands: list[Any] = field(default_factory=list)  # tensors, layers and gradients
    defaults: dict[tuple[int, Cause], None] = field(default_factory=dict)
    scalars: list[Any] = field(default_factory=list)
    is_symbolic: bool = False
    doubt: TapeDoubt = TapeDoubt.NONE

    def result(self) -> Any:
        run.spend(OPERATION_STEPS)
        node, recorded = run.node, Following.recorded_gradients
        self.doubt = TapeDoubt.TRACED if run.doubts_recording else self.doubt
        try:
            args = self._plain(self.args)
            kwargs = {name: self._plain(x) for name, x in self.kwargs.items()}
        except Undecided:
            return unchecked(run.cause("the number of items here is not known"))
        limit = MAX_REPETITIONS if self.is_symbolic else MAX_ITEMS
        if not _is_few(_number_of_parts(self.function, args, kwargs), limit):
            return unchecked(run.cause("the number of parts is not known, or is too large"))
        outcomes = self._outcomes(lambda: self.function(*args, **kwargs))
        has_failed = not outcomes.results and not isinstance(outcomes.mistake(), TapeError)
        if has_failed and args and (layer := _in_one_case(args[0])) is not args[0]:
            run.doubts_freezing, self.doubt = True, TapeDoubt.TRACED
            if layer is None:
                return unchecked(run.cause("a part of this layer is not known"))
            outcomes = self._outcomes(lambda: self.function(layer, *args[1:], **kwargs))
        run.node = node
        self._update_hashes()
        if Following.recorded_gradients != recorded:
            self.doubt = max(self.doubt, TapeDoubt.OPERATIONS)
        if not outcomes.results or not outcomes.is_complete:
            return self._failure(outcomes)
        if outcomes.assumed and len(outcomes.results) == 1 and not outcomes.errors:
            self._check_needs(outcomes.assumed, lambda: self.function(*args, **kwargs))
        results = outcomes.results[-1:] if isinstance(self.function, type) else outcomes.results
        result = join([self._adopted(x) for x in results])
        if _has_tensor(result) or _has_tensor(self.operands):
            run.count_operation(*hidden_sizes.causes(outcomes.assumed))
            run.passed.add(run.place)
        if self.function is reshape and isinstance(result, Value):
            written = self.args[1] if self.args[1:] else self.kwargs["shape"]
            axis_order.check(self.args[0].shape, written, results[0].shape)
        return result

    def _plain(self, x: Any, depth: int = 0) -> Any:
        """The argument as the library takes it. What else it carries is kept for the result."""
        if type(x) is Size:
            self.defaults |= dict.fromkeys((int(x), cause) for cause in x.defaults)
            x = int(x)
        if type(x) in SCALARS:
            self.scalars.append(x)
            return x
        if isinstance(x, _TRACKED):
            known = provenance.of(x)
            self.operands.append(x)
            self.defaults |= dict.fromkeys(known.defaults)
            self.doubt = max(self.doubt, known.tape_doubt)
            self.is_symbolic |= known.is_symbolic or (isinstance(x, Value) and _is_symbolic(x))
        elif isinstance(x, Symbolic) or x is dtypes.DType:
            self.is_symbolic = True
        elif type(x) is slice:
            return slice(*self._plain((x.start, x.stop, x.step)))
        elif type(x) in (Several, Either) or (isinstance(x, range) and x[MAX_ITEMS:]):
            raise Undecided
        elif isinstance(x, tuple | list) and depth < MAX_NESTING:
            items = [self._plain(item, depth + 1) for item in x]
            return tuple(items) if type(x) is Parts else rebuilt(x, items)
        return x

    def _outcomes(self, act: Callable[[], Any]) -> Outcomes[Any]:
        outcomes = self._attempt(act)
        if self.doubt is TapeDoubt.TRACED and isinstance(outcomes.mistake(), TapeError):
            with changed(grad_mode=NO_GRAD):  # in which the tapes of operands always agree
                return self._attempt(act)
        return outcomes

    def _attempt(self, act: Callable[[], Any]) -> Outcomes[Any]:
        """Where every size is a number, a plain call is exact, and `bind` has its answer cached."""
        if self.has_effects or not (self.is_symbolic or isinstance(self.function, type)):
            try:
                return Outcomes([act()])
            except Exception as error:
                if self.has_effects:
                    is_sure = not self.is_symbolic or isinstance(error, TapeError)
                    return Outcomes(errors=[error if is_sure else Undecided()])
        return explore(act)

    def _check_needs(self, assumed: Sequence[Any], act: Callable[[], Any]) -> None:
        """Refuses the call if a hidden size would have to be two different numbers."""
        if target_of(Raised(ShapeError())):  # the program may go on after this call has failed
            return
        node = run.node
        if found := hidden_sizes.contradiction(assumed, lambda: self._outcomes(act)):
            (mistake, reason, note), run.node = found, node
            error = ShapeError(run.named(f"{mistake}. {reason}"))
            refuse(error, self.operands, [note])

    def _update_hashes(self) -> None:
        """Adds this call to the hashes by which a loop tells that its turns repeat."""
        held = [id(x) for x in self.operands if _is_mutable(x)]
        is_new = isinstance(self.function, type) and not issubclass(self.function, Distribution)
        made = run.steps if is_new else 0
        run.calls_hash = hash((run.calls_hash, run.node, made, *held))
        types = [(x._spec.shape, x._status) for x in self.operands if isinstance(x, Value)]
        run.shapes_hash = hash((run.shapes_hash, run.node, made, *held, *types))

    def _failure(self, outcomes: Outcomes[Any]) -> Any:
        mistake = outcomes.mistake()
        if isinstance(mistake, TapeError) and self.doubt is TapeDoubt.TRACED:
            return Unknown(run.cause("it is not known whether this is on a tape"))
        if mistake is not None:
            return self._refuse(mistake)
        error = (outcomes.errors or [Undecided()])[0]
        is_unsure = self.is_symbolic or isinstance(error, Undecided | MemoryError)
        if not is_unsure and self._is_refusal(error):
            return self._refuse(error)
        why = "this call could not be followed" if is_unsure else f"{RAISES} {type(error).__name__}"
        if _has_tensor(self.operands):
            run.count_unchecked(run.cause(why))
        return run.unknown(why) if is_unsure else fail(error)

    def _refuse(self, error: Exception) -> Any:
        notes = defaults.behind(error, tuple(self.defaults), self._given_sizes())
        return refuse(error, self.operands, notes)

    def _given_sizes(self) -> set[int]:
        return defaults.sizes_in([*self.scalars, *self.operands])

    def _is_refusal(self, error: Exception) -> bool:
        """Whether the library has rejected arguments that are exactly those of a real run."""
        given = [*self.args, *self.kwargs.values()]
        are_real = all(isinstance(x, Value | Module) or type(x) in SCALARS for x in given)
        is_worded = type(error) in (TypeError, ValueError) and _WORDED.match(str(error))
        # An optimizer's complaints are about a model's parameters, of which some may be unknown.
        is_optimizer = isinstance(self.function, type) and issubclass(self.function, Optimizer)
        return are_real and bool(is_worded) and not is_optimizer

    def _adopted(self, x: Any, depth: int = 0) -> Any:
        """A result, with its provenance, and with a name for each size that was lost."""
        if isinstance(x, tuple | list) and depth < 2:
            items = [self._adopted(item, depth + 1) for item in x]
            return Parts(items) if type(x) is tuple else rebuilt(x, items)
        if not isinstance(x, _TRACKED) or any(x is y for y in self.operands):
            return x
        flags = tuple(self.defaults)
        if not isinstance(x, Value):
            known = Provenance(run.site, flags, self.doubt, self.is_symbolic)
            return provenance.remember(x, known)
        if not x._spec.nbytes and any(map(_is_lost, x._spec.shape)):
            cause = run.cause("a size here depends on values")
            shape = tuple(hidden_size(cause) if _is_lost(n) else n for n in x._spec.shape)
            x._spec = x._spec.with_shape(shape)
        is_fresh = self.function.__name__ == "detach" or x._version is not None
        doubt = TapeDoubt.NONE if is_fresh and not x._is_view else self.doubt
        flags = flags and defaults.inherited(flags, self._given_sizes(), x)
        source, layer = self._source(x)
        off_tape = (_off_tape(self.operands) or run.site) if x._status.is_inference else None
        known = Provenance(source, flags, doubt, layer=layer, off_tape=off_tape)
        return provenance.remember(x, known)

    def _source(self, result: Value) -> tuple[Site | None, Cause | None]:
        """Where the result got its shape and dtype, and where the layer that gave them was made."""
        wanted = result._spec.shape, result._spec.dtype
        for x in self.operands:
            if isinstance(x, Value) and (x._spec.shape, x._spec.dtype) == wanted:
                return provenance.of(x).source, provenance.of(x).layer
        layer = next((x for x in self.operands if isinstance(x, Module)), None)
        made = provenance.of(layer).source
        return run.site, made and Cause(made, type(layer).__name__)


def _off_tape(operands: Sequence[Any]) -> Site | None:
    return next(filter(None, (provenance.of(x).off_tape for x in operands)), None)


def _in_one_case(x: Any) -> Any:
    """A built-in layer of which a condition has decided some parts, as in `if tied:`, with the
    parts that it has in one case. It is `None` if that would guess at a shape."""
    if not isinstance(x, Builtin):
        return x
    parts = {}
    for name, part in vars(x).items():
        options = [y for y in options_of(part) if y is not MISSING]
        specs = {getattr(y, "_spec", None) for y in options}
        if not options or len(specs) > 1 or any(isinstance(y, Opaque) for y in options):
            return None
        parts[name] = _in_one_case(options[0])
        if parts[name] is None and options[0] is not None:
            return None
    if all(parts[name] is part for name, part in vars(x).items()):
        return x
    twin = object.__new__(type(x))
    vars(twin).update(parts)
    return twin


def refuse(error: Exception, operands: Sequence[Any], notes: Sequence[Cause] = ()) -> Any:
    """Raises the mistake, with notes that lead to where its operands were made."""
    finding = run.finding(str(error))
    for x in operands[:4]:
        if (source := provenance.of(x).source) is None:
            continue
        if isinstance(x, Distribution):
            finding.notes.append(Cause(source, f"the {type(x).__name__} is made here"))
        elif isinstance(x, Module):
            point_to_layer(finding, x)
        elif isinstance(x, Value) and not isinstance(error, TapeError):
            shown = run.named(f"{shapes.show(x._spec.shape)} {x._spec.dtype}")
            note = Cause(source, f"the {shown} tensor comes from here")
            layer = provenance.of(x).layer
            if layer and source[:2] == finding.site[:2]:  # where the note would tell nothing
                note = Cause(layer.site, f"the {shown} tensor comes from this {layer.text}")
            finding.notes.append(note)
    if isinstance(error, TapeError) and (site := _off_tape(operands)):
        finding.notes.append(Cause(site, "the value is computed off the tape here"))
    finding.notes += notes[:6]
    run.count_operation()
    return fail(error, finding)


def point_to_layer(finding: Finding, layer: Any) -> None:
    if source := provenance.of(layer).source:
        finding.layer = source
        finding.notes.append(Cause(source, f"the {type(layer).__name__} is made here"))


def _is_mutable(x: object) -> bool:
    return isinstance(x, Module) or (isinstance(x, Value) and x._version is not None)


def _number_of_parts(function: object, args: Sequence[Any], kwargs: dict[str, Any]) -> object:
    """How many tensors a call that cuts one up gives. An axis that is not known stands for it."""
    if function is split:
        return args[1] if args[1:] else kwargs.get("n")
    if function is not unstack or not args or not isinstance(args[0], Value):
        return None
    shape, axis = args[0]._spec.shape, args[1] if args[1:] else kwargs.get("axis", 0)
    return shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else axis


def _is_few(count: object, limit: int) -> bool:
    return not isinstance(count, Symbolic) and not (isinstance(count, int) and count > limit)


def _is_symbolic(x: Value) -> bool:
    spec = x._spec
    return not spec.nbytes and (
        spec.dtype not in dtypes.CONCRETE or any(type(size) is not int for size in spec.shape)
    )


def _is_lost(size: object) -> bool:
    return isinstance(size, symbols.Unknown) or (
        isinstance(size, Polynomial) and len(size.terms) > _MAX_TERMS
    )


def _has_tensor(x: Any) -> bool:
    if type(x) is Either:
        return _has_tensor(list(x.options.values()))
    if isinstance(x, tuple | list):
        return any(map(_has_tensor, x))
    return isinstance(x, Value | Distribution)


def annotate(x: Any, **facts: Any) -> Any:
    """Changes the provenance of a result, in each of its cases."""
    for option in x.options.values() if type(x) is Either else [x]:
        provenance.remember(option, replace(provenance.of(option), **facts))
    return x

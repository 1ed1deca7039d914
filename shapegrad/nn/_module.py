"""`Module`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

from shapegrad._core.abstract import evaluate_abstractly
from shapegrad._core.origins import MODULE_TYPES
from shapegrad._core.tracing import has_orphan
from shapegrad._rules.cases import choose
from shapegrad._rules.errors import ShapeError, TapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import ELIDED
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import checked_by_plugin
from shapegrad.nn import _hidden, _loading
from shapegrad.nn._state import Buffer, Parameter, State

__all__ = ["Module"]

AnyParameter: TypeAlias = Parameter[Any, Any, Any]
AnyState: TypeAlias = State[Any, Any, Any]

ANY_RANK: list[Shape] = [(ELIDED,) * rank for rank in range(1, 7)]


@checked_by_plugin
class Module:
    """The base class of models and layers. A subclass defines `__call__`, and not `forward`.

    Attributes that are parameters, buffers or modules, or lists, tuples and dicts of them, are
    found automatically. One that is assigned twice is tied, so it is listed, stepped and stored
    once. There is no need to call `super().__init__()`.

    Attributes:
        training: Whether layers such as `Dropout` act as in training. It starts as `True`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.factor = nn.Parameter(sg.tensor(2.0))
    ...
    ...     def __call__(self, x):
    ...         return x * self.factor
    >>> model = Scale()
    >>> model(sg.tensor(3.0)).item(), list(model.state_dict())
    (6.0, ['factor'])
    """

    training: bool = True

    if not TYPE_CHECKING:  # a checker would take these to allow any call and any attribute

        def __call__(self, *args: object, **kwargs: object) -> NoReturn:
            raise TypeError(
                f"{type(self).__name__}: a module defines __call__, in place of forward"
            )

        def __setattr__(self, name: str, value: object) -> None:
            if isinstance(value, Tensor) and not isinstance(value, State):
                _check_plain_attribute(self, name, value)
            super().__setattr__(name, value)

    def named_modules(self) -> list[tuple[str, Module]]:
        """Lists this module and all those inside it, with their dotted paths.

        Returns:
            Pairs of a path and a module, in the order of assignment. This module comes first, named
            `""`.

        >>> model = nn.Sequential(nn.Linear(4, 2), nn.ReLU())
        >>> [name for name, module in model.named_modules()]
        ['', '0', '1']
        """
        return [("", self), *((name, x) for name, x in self._find() if isinstance(x, Module))]

    def modules(self) -> list[Module]:
        """Lists this module and all those inside it.

        Returns:
            The modules in the order of assignment, with this one first.

        >>> model = nn.Sequential(nn.Linear(4, 2), nn.ReLU())
        >>> [type(module).__name__ for module in model.modules()]
        ['Sequential', 'Linear', 'ReLU']
        """
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, AnyParameter]]:
        """Lists every parameter, frozen or not, with its dotted path.

        Returns:
            Pairs of a path and a parameter, in the order of assignment. A tied parameter is listed
            once, under its first path.

        >>> model = nn.Sequential(nn.Linear(4, 2), nn.ReLU())
        >>> [(name, p.shape) for name, p in model.named_parameters()]
        [('0.weight', (2, 4)), ('0.bias', (2,))]
        """
        _hidden.check_once(self)
        return [(name, x) for name, x in self._find() if isinstance(x, Parameter)]

    def parameters(self) -> list[AnyParameter]:
        """Lists every parameter of this module and of those inside it, frozen or not.

        Returns:
            The parameters in the order of assignment. A tied one is listed once.

        >>> sum(p.size for p in nn.Linear(4, 2).parameters())
        10
        """
        _hidden.check_once(self)
        return [x for _, x in self._find() if isinstance(x, Parameter)]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module inside this one, inner ones first, and then on this one.

        Args:
            fn: A function of one module, whose result is ignored. It is called once for a tied
                module.

        Returns:
            This module.

        >>> model = nn.Sequential(nn.Linear(4, 2), nn.ReLU())
        >>> model = model.apply(lambda module: print(type(module).__name__))
        Linear
        ReLU
        Sequential
        """
        done: set[int] = set()

        def visit(module: Module) -> None:
            if id(module) not in done:
                done.add(id(module))
                for _, child in module._children():
                    visit(child)
                fn(module)

        visit(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Sets `training` on this module and on all those inside it.

        Layers such as `Dropout` and `BatchNorm2d` read it. It has no effect on what gets a
        gradient.

        Args:
            mode: `True` for training, and `False` for evaluation.

        Returns:
            This module.

        >>> nn.Sequential(nn.Dropout().eval()).train()[0].training
        True
        """
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Puts this module and all those inside it in evaluation mode, as `train(False)` does.

        Returns:
            This module.

        >>> nn.Dropout(0.9).eval()(sg.ones((3,))).tolist()
        [1.0, 1.0, 1.0]
        """
        return self.train(False)

    def freeze(self) -> Self:
        """Stops every parameter from getting a gradient, or being stepped.

        Buffers, such as a batch norm's running statistics, still change until `eval()`.

        Returns:
            This module.

        >>> nn.Linear(4, 2).freeze().weight.requires_grad
        False
        """
        for parameter in self.parameters():
            parameter.requires_grad = False
        return self

    def unfreeze(self) -> Self:
        """Makes every parameter trainable, and widens those that are held in 16 bits.

        Returns:
            This module.

        >>> nn.Linear(4, 2).freeze().unfreeze().weight.requires_grad
        True
        """
        for parameter in self.parameters():
            parameter.requires_grad = True
        return self

    def state_dict(self) -> dict[str, AnyTensor]:
        """Copies the parameters and the persistent buffers.

        Unlike in PyTorch, later training steps do not change the result.

        Returns:
            A dict from dotted paths to tensors. A tied tensor is there once, under its first path.

        >>> {name: x.shape for name, x in nn.Linear(4, 2).state_dict().items()}
        {'weight': (2, 4), 'bias': (2,)}
        """
        _hidden.check(self)
        stored = self._stored(ties=False)
        _loading.warn_of_shared_names("state_dict", stored)
        return {name: state.detach() for name, state in stored}

    def load_state_dict(self, d: Mapping[str, Any], strict: bool = True) -> _loading.LoadReport:
        """Writes tensors or NumPy arrays into the model, in the model's dtype and device.

        Everything is checked first, and nothing changes if that fails.

        Args:
            d: The values, by the names of `state_dict()`.
            strict: Whether a missing or an extra name is an error.

        Returns:
            A report, with those names in the lists `missing` and `unexpected`.

        >>> nn.Linear(1, 1).load_state_dict({"weight": sg.ones((1, 1))}, strict=False).missing
        ['bias']
        """
        op = "load_state_dict"
        if not isinstance(d, Mapping):
            raise TypeError(f"{op}: expected a state_dict(), got {type(d).__name__}")
        targets = self._targets(op)
        if isinstance(self, Wrapper) and _loading.has_wrapper_prefix(targets, d):
            d = {_loading.without_wrapper_prefix(name): x for name, x in d.items()}
        load = _loading.Load(op, targets, strict)
        load.stage(d)
        return load.commit()

    def __repr__(self) -> str:
        return self._describe(())

    def _describe(self, outer: tuple[Module, ...]) -> str:
        if any(self is module for module in outer):
            return "..."
        children = [f"{name}: {x._describe((*outer, self))}\n" for name, x in self._children()]
        inside = "\n" + textwrap.indent("".join(children), "  ") if children else self._settings()
        return f"{type(self).__name__}({inside})"

    def _settings(self) -> str:
        """What `repr` shows between the brackets of a layer."""
        return ""

    def _output_shape(self, shape: Shape) -> Shape | None:
        """A layer's shape rule, with which a `Sequential` checks itself. `None` if unknown."""
        return None

    def _possible_outputs(self, shapes: list[Shape]) -> list[Shape]:
        """The output shapes that these input shapes may give. It raises if none is accepted."""
        outcomes = evaluate_abstractly(lambda: self._output_shape(choose(shapes)))
        if isinstance(mistake := outcomes.mistake(), ShapeError):
            raise mistake
        results = [shape for shape in dict.fromkeys(outcomes.results) if shape is not None]
        return results if results and outcomes.is_complete else ANY_RANK

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        if not getattr(self, "__slots__", None):
            return vars(self).items()
        slots = [
            name for cls in type(self).__mro__[::-1] for name in vars(cls).get("__slots__", ())
        ]
        return [*((name, getattr(self, name, None)) for name in slots), *vars(self).items()]

    def _children(self) -> list[tuple[str, Module]]:
        return [(name, x) for name, x in self._find(nested=False) if isinstance(x, Module)]

    def _stored(self, ties: bool) -> list[tuple[str, AnyState]]:
        return [
            (name, x)
            for name, x in self._find(ties=ties)
            if isinstance(x, Parameter) or (isinstance(x, Buffer) and x.persistent)
        ]

    def _targets(self, op: str) -> dict[str, AnyState]:
        """The state that each name loads into. A name that is saved wins over that of a tie."""
        stored = self._stored(ties=False)
        _loading.warn_of_shared_names(op, stored)
        return dict(self._stored(ties=True)) | dict(stored)

    def _find(self, nested: bool = True, ties: bool = False) -> list[tuple[str, object]]:
        """The modules and state inside, in the order of assignment. `ties` lists every name."""
        found: list[tuple[str, object]] = []
        seen = {id(self), id(_unwrapped(self))}
        _search(self._attributes(), "", found, seen, nested, ties)
        return found


MODULE_TYPES.append(Module)


class Wrapper(Module):
    """Changes how a module is called. It stands for that module, so the names of the state are
    the same with it and without."""

    def __init__(self, module: Module) -> None:
        self.module = module

    def _around(self, module: Module) -> Module:
        """The same wrapper, for a copy of its module that serves only briefly."""
        return type(self)(module)

    def named_modules(self) -> list[tuple[str, Module]]:
        own, *inside = super().named_modules()
        return [own, ("", _unwrapped(self)), *inside]

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        return [*self.module._attributes(), *(x for x in vars(self).items() if x[0] != "module")]

    def _children(self) -> list[tuple[str, Module]]:
        return [("module", self.module)]


def _unwrapped(module: Module) -> Module:
    return _unwrapped(module.module) if isinstance(module, Wrapper) else module


def check_module(op: str, model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{op}: expected a module, got {type(model).__name__}")


def _check_plain_attribute(module: Module, name: str, value: AnyTensor) -> None:
    """Refuses two ways to end up with a weight that is never trained."""
    where, before = f"{type(module).__name__}.{name}", getattr(module, name, None)
    if isinstance(before, State):
        raise TypeError(
            f"{where}: a plain tensor would replace this {type(before).__name__}: "
            f"write {name}.assign(value), or wrap the tensor in nn.{type(before).__name__}"
        )
    if has_orphan(value):
        raise TapeError(
            f"{where}: this is made from a parameter that nothing holds, so it would never be "
            "trained: write nn.Parameter(t * scale), not nn.Parameter(t) * scale"
        )


def _search(
    items: Iterable[tuple[Any, object]],
    prefix: str,
    found: list[tuple[str, object]],
    seen: set[int],
    nested: bool,
    ties: bool,
) -> None:
    for key, item in items:
        if type(item) in PLAIN_TYPES or not isinstance(item, _SEARCHED):
            continue
        while isinstance(item, Wrapper):
            item = item.module
        if id(item) in seen:
            continue
        seen.add(id(item))
        name = f"{prefix}{key}"
        if isinstance(item, State):
            found.append((name, item))
        elif isinstance(item, Module):
            found.append((name, item))
            if nested:
                _search(item._attributes(), name + ".", found, seen, nested, ties)
        else:
            inside = item.items() if isinstance(item, dict) else enumerate(item)
            _search(inside, name + ".", found, seen, nested, ties)
        if ties:  # `seen` then holds just the path to here, which still ends a cycle
            seen.remove(id(item))


PLAIN_TYPES = frozenset({int, float, bool, str, type(None)})  # skipped by a quick test
_SEARCHED = (State, Module, list, tuple, dict)

"""`sg.checked`."""

import ast
import asyncio
import contextlib
import inspect
import pickle
import sys
import textwrap
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal as L,
    NamedTuple,
    NewType,
    Optional,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Union,
    Unpack,
)

import cloudpickle
import numpy as np
import pytest
from checkers import PRELUDE
from typing_extensions import TypeAliasType

import shapegrad as sg
from shapegrad import (
    Add,
    Cpu,
    DeviceError,
    Div,
    DTypeError,
    Dyn,
    Mul,
    OwnedTape,
    ShapeError,
    Sub,
    TapeError,
    Tensor,
    f32,
    f64,
    i64,
    nn,
    ones,
)

ROOT = Path(__file__).parent.parent

Batch, Seq = NewType("Batch", int), NewType("Seq", int)
B, C, H = TypeVar("B", bound=int), TypeVar("C", bound=int), TypeVar("H", bound=int)
Small = TypeVar("Small", L[1], L[2])
S = TypeVar("S", bound=tuple[Any, ...])
Matrix = TypeVar("Matrix", bound=tuple[int, int])
E = TypeVar("E", bound=sg.Float)
D = TypeVar("D", bound=sg.Device)
T = TypeVar("T", bound=sg.Tape)
X = TypeVar("X")
Rest = TypeVarTuple("Rest")

Vector = Tensor[tuple[B]]
Rows = Tensor[tuple[B, C], f32, Cpu, T]
Named = TypeAliasType("Named", Tensor[tuple[B, C]], type_params=(C, B))
Leading = TypeAliasType("Leading", Tensor[tuple[*Rest, C]], type_params=(Rest, C))
Tree = Union[Vector, list["Tree"]]  # noqa: UP007
Json = Union[int, list["Json"]]  # noqa: UP007
AnyVector = TypeVar("AnyVector", bound=Tensor[tuple[int]])


class Pair(NamedTuple, Generic[B]):
    values: Tensor[tuple[B]]
    labels: "Tensor[tuple[B], i64]"


@dataclass
class Config(Generic[C, H]):
    width: C
    heads: H
    name: str = ""


@dataclass
class Box(Generic[X]):
    item: X


@dataclass
class VectorBox(Box[Tensor[tuple[C]]], Generic[C]):
    pass


@dataclass
class Link(Generic[C]):
    next: "Link[C] | None"
    value: Tensor[tuple[C]]


class Keys(TypedDict, total=False):
    x: Tensor[tuple[Batch]]
    n: int


def call(annotations, values):
    """Calls a checked function of `a`, `b` and `c`, as far as there are annotations."""
    names = "abc"[: len(annotations)]
    exec(f"def f({', '.join(names)}): ...", globals(), made := {})
    made["f"].__annotations__ = dict(zip(names, annotations, strict=True))
    sg.checked(made["f"])(*values)


def of(*sizes):
    return Tensor[tuple[sizes]]


# The annotations of the arguments, shapes that fit, shapes that do not, and the message.
SHAPES = [
    ([of()], [()], [(1,)], "expected shape (), got (1,): its rank is 1, and must be 0"),
    ([of(L[2], Dyn)], [(2, 7)], [(3, 7)], "f: argument a: expected shape (2, ?), got (3, 7)"),
    ([of(int, int)], [(2, 0)], [(2,)], "its rank is 1, and must be 2"),
    ([of(B, B)], [(2, 2)], [(2, 3)], "B is 2, from axis 0 of argument a"),
    ([of(Batch, Seq), of(Seq)], [(2, 2), (2,)], [(2, 3), (2,)], "Seq is 3, from axis 1 of"),
    ([of(B), of(B)], [(0,), (0,)], [(3,), (1,)], "argument b: expected shape (B,), got (1,)"),
    ([of(L[1, 3])], [(3,)], [(2,)], "expected shape (1 | 3,), got (2,)"),
    ([of(L[1] | B), of(B)], [(1,), (4,)], [(2,), (4,)], "B is 4, from axis 0 of argument b"),
    ([of(Small)], [(2,)], [(3,)], "Small must be 1 | 2"),
    ([Tensor[tuple[*Rest, C]]] * 2, [(4,), (4,)], [(2, 4), (4,)], "Rest is (2,), from argument a"),
    ([Tensor[tuple[B, *Rest, B]]], [(2, 5, 2)], [(2,)], "must be at least 2"),
    ([Tensor[tuple[Unpack[Rest], L[2]]]], [(5, 2)], [(2, 5)], "shape (*Rest, 2)"),  # noqa: UP044
    ([Tensor[tuple[*tuple[int, ...], L[2]]]], [(5, 6, 2)], [(2, 5)], "shape (..., 2)"),
    ([Tensor[tuple[*tuple[B, C], B]]], [(2, 3, 2)], [(2, 3, 3)], "shape (B, C, B)"),
    ([Tensor[tuple[B, ...]]], [(2, 2, 2)], [(2, 2, 3)], "B is 2"),
    ([Tensor[S]] * 2, [(2, 3), (2, 3)], [(2, 3), (3, 2)], "shape S, got (3, 2): S is (2, 3)"),
    ([Tensor[Matrix]], [(2, 3)], [(2,)], "must be 2"),
    ([Tensor[sg.Rank0]], [()], [(2,)], "must be 0"),
    ([Tensor[sg.Rank2[B, B]]], [(2, 2)], [(2, 3)], "B is 2"),
    ([Tensor[sg.Rank2]] * 2, [(2, 3), (4, 5)], [(2, 3), (4,)], "expected shape (?, ?)"),
    ([Rows[Batch, L[3], T]], [(2, 3)], [(3, 2)], "expected shape (Batch, 3)"),
    ([Named[L[3], Seq]], [(2, 3)], [(3, 2)], "expected shape (Seq, 3)"),
    ([Named] * 2, [(2, 3), (4, 5)], [(2, 3), (4,)], "expected shape (?, ?)"),
    ([Leading[B, B, L[3]]], [(2, 2, 3)], [(2, 3)], "expected shape (B, B, 3)"),
    ([Annotated[of(L[2]), "a note"]], [(2,)], [(3,)], "expected shape (2,)"),
    ([Tensor[tuple["B", "B"]]], [(2, 2)], [(2, 3)], "B is 2"),
    ([AnyVector], [(2,)], [()], "must be 1"),
    ([of(Add[B, C]), of(B, C)], [(5,), (2, 3)], [(6,), (2, 3)], "B + C is 5: B is 2, from axis 0"),
    ([of(Sub[B, L[1]], B)], [(2, 3)], [(3, 3)], "B - 1 is 2"),
    ([of(Div[C, H]), of(C, H)], [(3,), (7, 2)], [(4,), (7, 2)], "C // H is 3"),
    ([of(Div[C, H], C, H)], [(1, 2, 2)], [(1, 2, 0)], "C // H divides by zero"),
    ([of(Mul[L[2], C])], [(6,)], [(7,)], "no size C makes 2 * C equal to 7"),
    ([of(Add[C, C])], [(6,)], [(7,)], "no size C"),
    ([of(Add[C, L[3]])], [(3,)], [(2,)], "no size C"),
    ([of(Mul[B, C], B)], [(0, 0)], [(1, 0)], "no size C"),
    ([of(Mul[B, C], Add[B, L[1]])], [(6, 3)], [(7, 3)], "B is 2, from axis 1"),
    ([of(Mul[C, C]), of(C)], [(9,), (3,)], [(6,), (3,)], "C * C is 9"),
    ([of(Mul[Add[B, C], L[2]], B, C)], [(6, 1, 2)], [(5, 1, 2)], "(B + C) * 2 is 6"),
    ([of(Add[B, Dyn], B)], [(1, 7)], [(1,)], "expected shape (?, B)"),
    ([Tensor[tuple[B] | tuple[B, B]]], [(2, 2)], [(2, 3)], "fits no member of its union"),
    ([of(B) | of(C), of(B, C)], [(3,), (2, 3)], [(4,), (2, 3)], "C is 3, from axis 1"),
    ([of(B, L[1]) | of(C, B), of(C)], [(2, 3), (2,)], [(2, 3), (5,)], "no member"),
]


@pytest.mark.parametrize(("annotations", "right", "wrong", "message"), SHAPES)
def test_shapes(annotations, right, wrong, message):
    call(annotations, map(ones, right))
    with pytest.raises(ShapeError) as raised:
        call(annotations, map(ones, wrong))
    assert message in str(raised.value)


V2, V3, DOUBLE, LABELS = ones(2), ones(3), ones(2, f64), ones(2, i64)
TRACED, ELSEWHERE = ones(2).trace(), ones(2, device=sg.Reference())
WEIGHT, STATE = nn.Parameter(V2), nn.Buffer(V2)
CYCLE = Link(None, V2)
CYCLE.next = CYCLE

# The annotations, values that fit, values that do not, the error and its message.
VALUES = [
    ([Vector], [V2], [np.ones(2)], DTypeError, "expected a Tensor, got ndarray"),
    ([Vector], [WEIGHT], [None], DTypeError, "got NoneType"),
    ([Tensor] * 3, [LABELS, TRACED, ELSEWHERE], [V2, V2, 1.0], DTypeError, "argument c"),
    ([sg.AnyTensor] * 3, [LABELS, TRACED, ELSEWHERE], [V2, V2, 1], DTypeError, "got int"),
    ([Vector], [V2], [DOUBLE], DTypeError, "expected dtype f32, got f64"),
    ([Vector], [V2], [ELSEWHERE], DeviceError, "expected device Cpu, got Reference"),
    ([Vector], [V2], [TRACED], TapeError, "NoneTape, got OwnedTape: to take others, give"),
    ([Tensor[tuple[int, ...], sg.Float]], [DOUBLE], [LABELS], DTypeError, "dtype Float, got i64"),
    ([Tensor[Any, f32 | i64]], [LABELS], [DOUBLE], DTypeError, "dtype f32 | i64, got f64"),
    ([Tensor[Any, E]], [DOUBLE], [LABELS], DTypeError, "expected dtype Float, got i64"),
    ([Tensor[Any, E]] * 2, [DOUBLE] * 2, [V2, DOUBLE], DTypeError, "E is f32, from argument a"),
    ([Tensor[Any, f32, D]] * 2, [ELSEWHERE] * 2, [V2, ELSEWHERE], DeviceError, "D is Cpu"),
    ([Tensor[Any, f32, Cpu, T]] * 2, [TRACED] * 2, [TRACED, V2], TapeError, "T is OwnedTape"),
    ([Tensor[Any, f32, Cpu, OwnedTape]], [TRACED], [V2], TapeError, "expected tape OwnedTape"),
    ([Tensor[S, sg.DType, sg.Device, sg.Tape]] * 2, [LABELS, TRACED], [V2, V3], ShapeError, "S"),
    ([nn.Parameter], [nn.Parameter(DOUBLE)], [V2], DTypeError, "a Parameter, got Tensor"),
    ([nn.Parameter[tuple[L[2]]]], [WEIGHT], [nn.Parameter(V3)], ShapeError, "shape (2,)"),
    ([nn.Buffer[tuple[B]]], [STATE], [WEIGHT], DTypeError, "a Buffer, got Parameter"),
    ([Vector, B], [V2, np.int64(2)], [V2, 3], ShapeError, "expected size B, got 3: B is 2"),
    ([Batch, of(Batch)], [2, V2], [3, V2], ShapeError, "Batch is 3, from argument a"),
    ([B], [2], [2.0], DTypeError, "expected an int for the size B, got float"),
    ([Mul[L[2], B], Vector], [4, V2], [6, V2], ShapeError, "expected size 2 * B, got 6"),
    ([S, Tensor[S]], [(2,), V2], [(3,), V2], ShapeError, "S is (3,), from argument a"),
    ([tuple[B, C], of(C)], [(5, 2), V2], [(2, 5), V2], ShapeError, "from argument a[1]"),
    ([tuple[*Rest], Tensor[tuple[*Rest]]], [(2,), V2], [(), V2], ShapeError, "Rest is ()"),
    ([type[E], Tensor[Any, E]], [f64, DOUBLE], [f32, DOUBLE], DTypeError, "E is f32"),
    ([D, Tensor[Any, f32, D]], [Cpu(), V2], [Cpu(), ELSEWHERE], DeviceError, "D is Cpu"),
    ([Vector, Vector | None], [V2, None], [V2, V3], ShapeError, "B is 2"),
    ([Optional[Vector]], [V2], [1], DTypeError, "a Tensor or None, got int"),  # noqa: UP045
    ([Vector | float], [1], [DOUBLE], DTypeError, "expected dtype f32"),
    ([Vector | Sequence[Vector]], [[V2, V2]], [(V2, V3)], ShapeError, "argument a[1]"),
    ([tuple[Vector, str, Vector]], [(V2, 1, V2)], [(V2, "", V3)], ShapeError, "argument a[2]"),
    ([tuple[Vector, Vector]], [(V2, V2)], [(V2,)], ShapeError, "length 2, got one of length 1"),
    ([tuple[Vector, ...]], [()], [(V2, V2, V3)], ShapeError, "from axis 0 of argument a[0]"),
    ([tuple[str, *tuple[Vector, ...]]], [("",)], [()], ShapeError, "expected a tuple of length"),
    ([list[Vector]], [[]], [V2], DTypeError, "expected a list, got Tensor"),
    ([Iterable[Vector]], [iter([V2, V3])], [[V2, V3]], ShapeError, "argument a[1]"),
    ([Mapping[str, list[Vector]]], [{}], [{"k": [V2, V3]}], ShapeError, "argument a['k'][1]"),
    ([Pair[C], of(C)], [Pair(V2, LABELS), V2], [Pair(V3, LABELS), V3], ShapeError, "a.labels"),
    ([Pair] * 2, [Pair(V2, LABELS), Pair(V3, LABELS)], [(V2, LABELS)] * 2, DTypeError, "a Pair"),
    ([Config[B, H], Vector], [Config(2, 1), V2], [Config(3, 1), V2], ShapeError, "a.width"),
    ([Config[L[8], int]], [Config(8, 1)], [Config(4, 1)], ShapeError, "expected size 8, got 4"),
    ([Box[Box[of(L[2])]]], [Box(Box(V2))], [Box(Box(V3))], ShapeError, "a.item.item"),
    ([VectorBox[L[2]]], [VectorBox(V2)], [VectorBox(V3)], ShapeError, "a.item"),
    ([Link[L[2]]], [CYCLE], [Link(None, V3)], ShapeError, "argument a.value"),
    ([Tree, Vector], [[V2, [[V2]]], V2], [V3, V2], ShapeError, "B is 3, from axis 0 of argument a"),
    ([Keys, of(Batch)], [{"n": 1}, V3], [{"x": V2}, V3], ShapeError, "argument a['x']"),
    (
        [nn.LSTMState[tuple[B]]],
        [nn.LSTMState(V2, V2)],
        [nn.LSTMState(V2, V3)],
        ShapeError,
        "argument a.c",
    ),
]


@pytest.mark.parametrize(("annotations", "right", "wrong", "error", "message"), VALUES)
def test_values(annotations, right, wrong, error, message):
    call(annotations, right)
    with pytest.raises(error) as raised:
        call(annotations, wrong)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "annotation",
    [int, L[3], Batch, X, list[int], Json, Callable[[Vector], Vector], nn.Linear[B, C], Box[str]],
)
def test_other_annotations_are_not_checked(annotation):
    call([annotation] * 3, [1, 2, "three"])


def test_a_member_of_a_union_that_is_not_checked_may_take_the_value():
    call([list[Vector] | list[int], Vector | Any], [[1], DOUBLE])


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Tensor[tuple[3, 4]], r"3, in the annotation of argument a, is not a size: .*Literal\[3\]"),
        (Tensor[B, C], "is not a shape"),
        (Tensor[tuple[B], float], "is not a dtype"),
        (Tensor[tuple[B], f32, T], "is not a device"),
    ],
)
def test_an_annotation_that_means_nothing(annotation, message):
    with pytest.raises(TypeError, match=message):
        call([annotation], [V2])


def test_the_result():
    @sg.checked
    def halves(x: Tensor[tuple[Mul[L[2], C]]], at: int) -> tuple[Vector[C], Vector[C]]:
        return x[:at], x[at:]

    assert halves(ones(6), 3)[0].shape == (3,)
    with pytest.raises(ShapeError) as raised:
        halves(ones(6), 2)
    assert str(raised.value) == (
        "halves: result[0]: expected shape (C,), got (2,): C is 3, from axis 0 of argument x"
    )


def test_the_result_may_bind_the_operands_of_an_argument():
    @sg.checked
    def folded(x: Vector[Mul[B, C]], rows: int) -> Tensor[tuple[B, C]]:
        return ones((rows, 3))

    folded(ones(6), 2)
    with pytest.raises(ShapeError, match=r"argument x: .* B \* C is 9: B is 3, from axis 0 of res"):
        folded(ones(6), 3)


def test_each_way_to_pass_an_argument():
    @sg.checked
    def f(
        a: Vector, /, b: Vector = V2, *more: Vector, n: B = 2, c: Vector = None, **kw: Vector
    ): ...

    f(V2, V2, V2, a=V2)
    f(V3, b=V3, n=3)
    for args, kwargs, place in [
        ((V3,), {"n": 3}, "b"),
        ((V3, V3), {}, "n"),
        ((V2, V2, V2, V3), {}, r"more\[1\]"),
        ((V2,), {"c": V3}, "c"),
        ((V2,), {"a": V3}, r"kw\['a'\]"),
    ]:
        with pytest.raises(ShapeError, match=f"f: argument {place}: "):
            f(*args, **kwargs)
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        f()


def test_unpacked_annotations_of_args_and_kwargs():
    @sg.checked
    def f(*sizes: *Rest, **keys: Unpack[Keys]) -> Tensor[tuple[*Rest, Batch]]:
        return ones((2, 3, 2))

    f(2, 3, x=V2)
    for sizes, x in (((2, 4), V2), ((2, 3), V3)):
        with pytest.raises(ShapeError, match="f: result"):
            f(*sizes, x=x)


class Block(nn.Module, Generic[C]):
    @sg.checked
    def __init__(self, width: C) -> None:
        self.layer = nn.Linear(width, width)

    @sg.checked
    def __call__(self, x: Rows[B, C, T]) -> Rows[B, C, T]:
        return x + self.layer(x).tanh()

    @staticmethod
    @sg.checked
    def below(a: Vector, b: Vector): ...

    @sg.checked
    @staticmethod
    def above(a: Vector, b: Vector): ...

    @sg.checked
    @classmethod
    def of_class(cls, a: Vector, b: Vector):
        assert cls is Block

    def later(self, a: Vector, b: Vector): ...


def test_methods():
    block = pickle.loads(pickle.dumps(Block(3)))
    assert block(ones((2, 3)).trace()).shape == Block(4)(ones((2, 4)))[:, :3].shape
    with pytest.raises(ShapeError, match=r"Block.__call__: argument x: expected shape \(B, C\)"):
        block(V3)
    for method in (block.below, block.above, Block.of_class, sg.checked(block.later)):
        method(V2, V2)
        with pytest.raises(ShapeError, match=rf"Block.{method.__name__}: argument b"):
            method(V2, V3)


def test_an_annotation_of_self_binds_its_fields():
    @dataclass
    class Cache(Generic[C]):
        keys: Vector[C]

        @sg.checked
        def add(self: "Cache[C]", new: Vector[C]): ...

    Cache(V2).add(V2)
    with pytest.raises(ShapeError, match=r"C is 2, from axis 0 of argument self\.keys"):
        Cache(V2).add(V3)


def test_a_coroutine():
    @sg.checked
    async def f(x: Vector) -> Vector:
        return V2

    assert asyncio.run(f(V2)) is V2
    with pytest.raises(ShapeError, match="result"):
        asyncio.run(f(V3))


def test_a_generator():
    @sg.checked
    def f(a: Vector, b: Vector) -> Iterable[Vector]:
        yield (yield a)

    steps = f(V2, V2)
    assert (next(steps) is V2, steps.send(7), list(steps)) == (True, 7, [])
    with pytest.raises(ShapeError, match="argument b"):
        next(f(V2, V3))
    with pytest.raises(TypeError, match="yields or awaits"):
        sg.no_grad()(f)


def test_an_async_generator():
    @sg.checked
    async def f(a: Vector, b: Vector):
        with contextlib.suppress(KeyError):
            yield len(a)

    async def use(b):
        async with contextlib.asynccontextmanager(f)(V2, b):
            raise KeyError
        async with contextlib.aclosing(f(V2, b)) as steps:
            first = await anext(steps)
        return first, [x async for x in f(V2, b)]

    assert asyncio.run(use(V2)) == (2, [2])
    with pytest.raises(ShapeError, match="argument b"):
        asyncio.run(use(V3))
    with pytest.raises(TypeError, match="yields or awaits"):
        sg.no_grad()(f)


def test_it_keeps_the_name_and_the_signature():
    def f(x: Vector, *, scale: float = 1.0) -> Vector:
        """Scales."""
        return x

    twin = sg.checked(sg.no_grad()(f))
    assert (twin.__name__, twin.__doc__) == ("f", "Scales.")
    assert inspect.signature(twin) == inspect.signature(f)
    with pytest.raises(DTypeError):
        cloudpickle.loads(cloudpickle.dumps(twin))(DOUBLE)


@pytest.mark.parametrize("f", [Block, Block(2), 3, len, sg.compile(sg.exp), sg.vmap(sg.exp)])
def test_what_is_no_plain_function_is_refused(f):
    with pytest.raises(TypeError, match=r"checked: .*(above a def|check the function itself)"):
        sg.checked(f)


def test_recursive_calls_and_threads_have_their_own_sizes():
    barrier, results = threading.Barrier(4, timeout=60), []

    @sg.checked
    def countdown(x: Vector) -> Vector:
        countdown(x[1:]) if len(x) else barrier.wait()
        return x

    threads = [
        threading.Thread(target=lambda n=n: results.append(len(countdown(ones(n)))))
        for n in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert sorted(results) == [0, 1, 2, 3]


# Annotations that are text


@pytest.fixture
def load(tmp_path, monkeypatch):
    def loaded(source, name="program"):
        (path := tmp_path / f"{name}.py").write_text(textwrap.dedent(source), "utf-8")
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        module.__file__ = str(path)
        exec(compile(path.read_text("utf-8"), path, "exec"), vars(module))
        return module

    return loaded


POSTPONED = """
    from __future__ import annotations
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar
    import shapegrad as sg
    from shapegrad import Tensor

    if TYPE_CHECKING:
        from not_installed import Logger

    @sg.checked
    def forward(a: Later, b: sg.Tensor[tuple[N]]): ...

    @sg.checked
    def weighted(a: sg.nn.Parameter[tuple[N]], b: Tensor[tuple[N]]): ...

    @sg.checked
    def partly(a: Tensor[tuple[N]], log: Logger, b: Tensor[tuple[N]]): ...

    def local():
        N = Literal[2]

        class Outer:
            Own = sg.Tensor[tuple[N]]

            @sg.checked
            def method(self, a: Own, b: Defined): ...

        @dataclass
        class Defined:
            x: sg.Tensor[tuple[N]]

        return lambda a, b: Outer().method(a, Defined(b))

    def returned():
        Gone = sg.Tensor[tuple[N]]
        def inner():
            @sg.checked
            def f(a: Gone): ...
            return f
        return inner

    N = TypeVar("N", bound=int)
    Later = sg.Tensor[tuple[N]]
"""


def test_postponed_annotations(load):
    program = load(POSTPONED)
    for f in (program.forward, program.weighted, program.local()):
        f(WEIGHT, V2)
        with pytest.raises(ShapeError, match="argument b"):
            f(WEIGHT, V3)


def test_an_annotation_that_cannot_be_evaluated_warns_once(load):
    program = load(POSTPONED)
    with pytest.warns(sg.ShapegradWarning, match="partly: argument log is not checked.*'Logger'"):
        program.partly(V2, None, V2)
    with pytest.raises(ShapeError, match="argument b"):
        program.partly(V2, None, V3)
    with pytest.warns(sg.ShapegradWarning, match="'Gone' is not defined"):
        program.returned()()(V2)


@pytest.mark.parametrize("text", ["Tensor[tuple[2 * C]]", "Tensor['b c']", "{}['key']"])
def test_an_annotation_that_is_no_type_warns(text):
    with pytest.warns(sg.ShapegradWarning, match=r"argument a is not checked: .* Write a shape as"):
        call([text], [V2])


def test_the_first_call_lets_go_of_the_enclosing_function():
    def made():
        large = ones(2)
        return sg.checked(lambda: None), weakref.ref(large)

    f, large = made()
    f()
    assert large() is None


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is Python 3.12's")
@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_type_parameters(load, header):
    program = load(f"""
        {header}
        from dataclasses import dataclass
        from typing import Literal
        import shapegrad as sg

        type Rows[*Rest, C: int] = sg.Tensor[tuple[*Rest, C]]
        type Tree[C: int] = Rows[C] | list[Tree[C]]

        @sg.checked
        def plain[B: int, E: sg.Float](a: sg.Tensor[tuple[B], E], b: sg.Tensor[tuple[B], E]): ...

        @sg.checked
        def aliased[*Rest, C](a: Rows[*Rest, C], b: Tree[C]): ...

        @dataclass
        class Cache[C: int]:
            keys: Rows[C]

            @sg.checked
            def add(self: "Cache[C]", b: Rows[C]): ...
    """)
    for f in (
        program.plain,
        lambda a, b: program.aliased(a, b),
        lambda a, b: program.Cache(a).add(b),
    ):
        f(V2, V2)
        with pytest.raises(ShapeError, match=r"argument b.* is 2, from axis (0|-1) of argument"):
            f(V2, V3)


# With the rest of the library


@sg.checked
def dot(a: Vector, b: Vector) -> Tensor[tuple[()]]:
    return (a * b).sum()


def test_a_compiled_function_is_replayed_from_its_first_call(load):
    program = load(POSTPONED)

    @sg.checked
    def loss(model: Block, pairs: "Sequence[Pair[B]]") -> "Tensor[tuple[()]]":
        program.weighted(WEIGHT, pairs[0].values)
        return model(pairs[0].values[None]).sum()

    compiled, model = sg.compile(loss), Block(2)
    results = [compiled(model, [Pair(V2 * n, LABELS)]).item() for n in range(4)]
    # From Python 3.14, reading annotations runs the user's code, so the first call is eager.
    assert compiled.cache_info()[:3] == ((1, 3, 0) if sys.version_info < (3, 14) else (2, 1, 1))
    assert results == pytest.approx([loss(model, [Pair(V2 * n, LABELS)]).item() for n in range(4)])
    with pytest.raises(ShapeError, match=r"pairs\[0\].labels"):
        compiled(model, [Pair(V3, LABELS)])


def test_compile_still_sees_what_the_function_reads():
    scale = [1.0]

    @sg.compile
    @sg.checked
    def f(x: Vector) -> Vector:
        return x * scale[0]

    f(V2), f(V2)
    scale[0] = 3.0
    assert f(V2).tolist() == [3, 3]


def test_transforms():
    assert sg.vmap(dot)(ones((5, 2)), ones((5, 2))).shape == (5,)
    assert sg.vmap(sg.grad(dot), in_axes=(None, 0))(V2, ones((5, 2))).shape == (5, 2)
    assert sg.hessian(lambda x: dot(x, x))(V2).tolist() == [[2, 0], [0, 2]]
    assert sg.jvp(dot, (V2, V2), (V2, V2))[1].item() == 4
    with pytest.raises(ShapeError, match=r"got \(3,\): B is 2"):
        sg.vmap(sg.grad(dot))(ones((5, 2)), ones((5, 3)))
    with pytest.raises(TapeError):
        dot(TRACED, V2)


def test_a_parameter_may_be_differentiated_or_replaced():
    @sg.checked
    def norm(w: nn.Parameter[tuple[B]]) -> Tensor[tuple[()]]:
        return w.square().sum()

    @sg.checked
    def error(a: Rows[B, C, T], b: Rows[B, C, T]):
        return (a - b).sum()

    assert sg.grad(norm)(WEIGHT).tolist() == [2, 2]
    w, x = ones((2, 2)), ones((1, 2))
    out = nn.with_parameters(Block(2), {"layer.weight": w.trace()})(x)
    assert error(out, x).backward()[w].shape == (2, 2)


def test_checkpoint_and_summary():
    block, x = Block(3), ones((2, 3))
    plain, again = (f(x.trace()).sum().backward()[x] for f in (block, sg.checkpoint(block)))
    assert plain.tolist() == again.tolist()
    rows = [row.split() for row in nn.summary(block, x).splitlines()[1:-1]]
    assert rows == [["Block", "(2,", "3)", "12"], ["layer:", "Linear", "(2,", "3)", "12"]]


def test_export_with_dynamic_axes(tmp_path):
    onnxruntime, block = pytest.importorskip("onnxruntime"), Block(3)

    @sg.checked
    def doubled(x: Tensor[tuple[B, C]], n: B) -> Tensor[tuple[Mul[L[2], B], C]]:
        return sg.concat([x, block(x)])

    @sg.checked
    def shortened(x: Tensor[tuple[Mul[L[2], B], *Rest]]) -> Tensor[tuple[B, *Rest]]:
        return x[::2]

    def f(x):
        return shortened(doubled(x, x.shape[0]))

    path = tmp_path / "f.onnx"
    sg.export_onnx(path, sg.checked(f), ones((2, 3)), dynamic=[{0: "batch"}])
    for x in (sg.randn((1, 3)), sg.randn((5, 3))):
        (result,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
        np.testing.assert_allclose(result, f(x).numpy(), atol=1e-6)
    with pytest.raises(ShapeError, match=r"expected size B, got batch \+ 1: B is batch"):
        sg.export_onnx(
            path, lambda x: doubled(x, x.shape[0] + 1), ones((2, 3)), dynamic=[{0: "batch"}]
        )


TYPED = """
@sg.checked
def dot(a: Tensor[tuple[B]], b: Tensor[tuple[B]]) -> Tensor[tuple[B]]:
    return a * b

class Block(nn.Module, Generic[C]):
    def __init__(self, width: C) -> None:
        self.layer = nn.Linear(width, width)

    @sg.checked
    def __call__(self, x: Tensor[tuple[B, C]]) -> Tensor[tuple[B, C]]:
        return x

def use(block: Block[Seq], x: Tensor[tuple[Batch, Seq]], v: Tensor[tuple[Seq]]) -> None:
    assert_type(dot(v, v), Tensor[tuple[Seq]])
    assert_type(block(x), Tensor[tuple[Batch, Seq]])
    dot(v, x)
"""


@pytest.mark.parametrize("checker", ["with_plugin", "without_plugin", "pyright"])
def test_type_checkers_see_the_signature(checker, checkers):
    ((line, message),) = getattr(checkers, checker)({"typed": PRELUDE + TYPED})["typed"]
    assert line == (PRELUDE + TYPED).count("\n")
    assert checker != "with_plugin" or "dot: argument b: expected shape (Seq,)" in message


def with_every_function_checked(path):
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.decorator_list.append(ast.parse("sg.checked", mode="eval").body)
    return ast.unparse(tree)


EXAMPLES = ["04_custom_op", "05_attention", "14_gaussian_process"]
LONG_EXAMPLES = ["01_digits", "03_physics", "11_maml", "12_dp_sgd", "13_matrix_factorisation"]
LONG_EXAMPLES += ["15_graph_attention"]


@pytest.mark.parametrize(
    "path",
    [
        *sorted(ROOT.glob("tests/checker/models/*.py")),
        *(ROOT / f"examples/{name}.py" for name in EXAMPLES),
        *(pytest.param(ROOT / f"examples/{x}.py", marks=pytest.mark.slow) for x in LONG_EXAMPLES),
    ],
    ids=lambda path: path.stem,
)
def test_annotated_programs_pass(path, load, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name])
    load(with_every_function_checked(path)).main()

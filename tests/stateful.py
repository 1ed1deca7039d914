"""Random functions that read and write Python state, through random chains of links."""

import itertools
import random
from typing import NamedTuple

PRELUDE = """
import collections, contextvars, copy, dataclasses, functools, operator, threading, types, weakref
import numpy as np
from shapegrad import nn

class Plain:
    def __init__(self, **values):
        vars(self).update(values)
    def method(self):
        return self.a
    @property
    def computed(self):
        return self.a
    @functools.cached_property
    def lazy(self):
        return self.a

class Slotted:
    __slots__ = "a", "n"
    def __init__(self, **values):
        for name, value in values.items():
            setattr(self, name, value)

class Proxy:
    def __init__(self, target):
        self.target = target
    def __getattr__(self, name):
        return getattr(self.target, name)

class Layer(nn.Module):
    def __init__(self, **values):
        vars(self).update(values)

class Shelf(list):
    pass

@dataclasses.dataclass
class Record:
    a: object = None
    n: int = 0

Pair = collections.namedtuple("Pair", "a b")
alive, key = [], "a"

def fill(x, **values):
    for name, value in values.items():
        setattr(x, name, value)
    return x

def closure(value):
    def get():
        return value
    def put(new):
        nonlocal value
        value = new
    def bump():
        nonlocal value
        value += 1
    return get, put, bump

def default(value):
    return lambda x=value: x

def weak(value):
    alive.append(Plain(a=value))
    return weakref.ref(alive[-1])

def variable(value):
    made = contextvars.ContextVar("made")
    made.set(value)
    return made

def objects(value):
    made = np.array([None])
    made[0] = value
    return made

def with_view(x):
    return x, vars(x)

def same(x):
    return x

def bump(x):
    x.n += 1
"""


class Link(NamedTuple):
    """`make` wraps the next object, `{}`. `get` takes it out, and `put` replaces it."""

    make: str
    get: str
    put: str | None = None


def _attribute(make, get="{}.a"):
    return Link(make, get, "{}.a = {}")


def _item(make, key):
    return Link(make, f"{{}}[{key}]", f"{{}}[{key}] = {{}}")


WATCHED_LINKS = [
    *map(_attribute, ["Plain(a={})", "Slotted(a={})", "Record({})", "Layer(a={})"]),
    _attribute("types.SimpleNamespace(a={})"),
    _attribute("fill(types.ModuleType('made'), a={})"),
    _attribute("fill(lambda: 0, a={})"),
    _attribute("Plain(a={})", "{}.method()"),
    _attribute("Plain(a={})", "{}.computed"),
    _attribute("Plain(a={})", "getattr({}, 'a')"),
    _attribute("Plain(a={})", "getattr({}, key)"),
    _attribute("Plain(a={})", "vars({})['a']"),
    _attribute("Plain(a={})", "{}.__dict__.get(key)"),
    _attribute("Plain(a={})", "operator.attrgetter('a')({})"),
    Link("Plain(a={})", "{}.lazy", "{}.lazy = {}"),
    Link("Proxy(Plain(a={}))", "{}.a", "{}.target.a = {}"),
    Link("type('Made', (), dict(a=[{}]))()", "{}.a[0]", "type({}).a = [{}]"),
    *(_item(x, 0) for x in ("[{}]", "collections.deque([{}])", "Shelf([{}])")),
    _item("[0] * 4999 + [{}]", -1),
    *(_item(f"{x}(a={{}})", "'a'") for x in ("dict", "collections.OrderedDict")),
    *(_item(f"collections.{x}(dict(a={{}}))", "key") for x in ("UserDict", "ChainMap")),
    Link("dict(a={})", "next(iter({}.values()))", "{}['a'] = {}"),
    Link("(0, {})", "{}[1]"),
    Link("Pair({}, 0)", "{}.a"),
    Link("{}", "same({})"),
    Link("{}", "(lambda: {})()"),
    Link("{}", "[x for x in [{}]][0]"),
    Link("closure({})", "{}[0]()", "{}[1]({})"),
    Link("default({})", "{}()", "{}.__defaults__ = ({},)"),
    Link("functools.partial(same, {})", "{}()"),
    Link("functools.cache(default({}))", "{}()"),
    Link("functools.lru_cache(4)(default({}))", "{}()"),
    Link("dict(a={}).get", "{}('a')", "{}.__self__['a'] = {}"),
]
OTHER_LINKS = [
    _attribute("fill(threading.local(), a={})"),
    _attribute("Plain(a={})", "copy.copy({}).a"),
    Link("weak({})", "{}().a", "{}().a = {}"),
    Link("variable({})", "{}.get()", "{}.set({})"),
    Link("types.MappingProxyType(dict(a={}))", "{}['a']"),
    _item("[0] * 60_000 + [{}]", -1),
    _item("objects({})", 0),
]


class Leaf(NamedTuple):
    """An object that holds a number, with ways to read the number and to change it."""

    make: str
    reads: list[str]
    writes: list[str]


def _number(make, place):
    writes = [f"{place} += 1", f"{place} = {place} + 2", f"t = {place} + 1; {place} = t"]
    return Leaf(make, [place], [*writes, f"{place} = 3", f"{place} = ({place} + 1) % 2"])


LEAVES = [
    *(_number(f"{x}(n=1)", "{0}.n") for x in ("Plain", "Slotted", "Record", "Layer")),
    _number("types.SimpleNamespace(n=1)", "{0}.n"),
    _number("fill(types.ModuleType('made'), n=1)", "{0}.n"),
    _number("type('Made', (), dict(n=1))", "{0}.n"),
    _number("type('Made', (), dict(n=1))()", "{0}.n"),
    *(_number(x, "{0}[0]") for x in ("[1]", "np.ones(2)", "collections.Counter()")),
    _number("dict(n=1)", "{0}['n']"),
    Leaf(
        "Plain(n=1)", ["{0}.n", "int('{{0.n}}'.format({0}))"], ["bump({0})", "setattr({0}, 'n', 5)"]
    ),
    Leaf("Plain()", ["hasattr({0}, 'n')"], ["{0}.n = 1", "vars({0}).pop('n', 0)"]),
    Leaf(
        "with_view(Plain(n=1))", ["{0}[0].n", "{0}[1]['n']"], ["{0}[0].n += 1", "{0}[1]['n'] += 1"]
    ),
    Leaf("closure(1)", ["{0}[0]()"], ["{0}[2]()", "{0}[1](4)"]),
    Leaf("[]", ["len({0})", "sum({0})", "bool({0})"], ["{0}.append(1)", "{0}.clear()"]),
    Leaf("set()", ["len({0})", "(1 in {0})"], ["{0}.add(len({0}))", "{0}.add(1)", "{0}.clear()"]),
    Leaf("{1: 0, 2: 0}", ["next(iter({0}))"], ["t = [*{0}][0]; {0}[t] = {0}.pop(t)"]),
    Leaf("collections.OrderedDict({1: 0, 2: 0})", ["[*{0}][0]"], ["{0}.move_to_end([*{0}][0])"]),
]


class Chain:
    """A global variable, some links, and a leaf."""

    def __init__(self, rng, name, links):
        self.name, self.leaf = name, rng.choice(LEAVES)
        self.links = [rng.choice(links) for _ in range(rng.randrange(4))]

    def made(self, start=0):
        source = self.leaf.make
        for link in reversed(self.links[start:]):
            source = link.make.format(source)
        return source

    def reached(self, depth=None):
        source = self.name
        for link in self.links[:depth]:
            source = link.get.format(source)
        return source

    def replaced(self, rng):
        """A statement that puts new objects in place of the chain's end."""
        depth = rng.randrange(len(self.links) + 1)
        if depth == len(self.links) or self.links[depth].put is None:
            return f"{self.name} = {self.made()}"
        return self.links[depth].put.format(self.reached(depth), self.made(depth + 1))


class Program(NamedTuple):
    setup: str  # defines `f(x)`
    between: list[str]  # a statement to run after each call

    def results(self, wrap, x):
        """The function, and what it gave."""
        names = {"__name__": "made"}
        exec(_PRELUDE, names)
        exec(self.setup, names)
        f, seen = wrap(names["f"]), []
        for statement in self.between:
            seen.append(f(x).item())
            exec(statement, names)
        return f, seen


_PRELUDE = compile(PRELUDE, "prelude", "exec")


def program(seed, links=(*WATCHED_LINKS, *OTHER_LINKS), writes=True):
    rng, fresh = random.Random(seed), itertools.count()
    chains = [Chain(rng, f"root{i}", links) for i in range(rng.randint(1, 3))]
    setup = ["flag = False", *(f"{x.name} = {x.made()}" for x in chains)]
    body = []

    def use(chain, is_write):
        """It reaches the leaf by its chain, by a local alias, or by a global one of its own."""
        leaf, name, way = chain.reached(), f"other{next(fresh)}", rng.randrange(4)
        if way == 0:
            body.append(f"{name} = {leaf}")
        elif way == 1:
            setup.append(f"{name} = {leaf}")
        forms = chain.leaf.writes if is_write else chain.leaf.reads
        source = rng.choice(forms).format(name if way < 2 else leaf)
        if way and rng.random() < 0.6:  # inside a function of its own
            setup.append(f"def {name}_call(): {'' if is_write else 'return '}{source}")
            source = f"{name}_call()"
        statement = source if is_write else f"total = total * 7 + float({source})"
        condition = rng.choice(["", "", "", "if flag: ", "if not flag: "])
        body.append(condition + statement)

    for _ in range(rng.randint(1, 4)):
        use(rng.choice(chains), writes and rng.random() < 0.4)
    use(rng.choice(chains), False)
    lines = ["total = 1.0", *body, "return x * total"]
    setup.append("def f(x):\n" + "\n".join(f"    {line}" for line in lines))

    def change():
        chain = rng.choice(chains)
        write = rng.choice(chain.leaf.writes).format(chain.reached())
        return rng.choice(["pass", "pass", "pass", "flag = not flag", write, chain.replaced(rng)])

    return Program("\n".join(setup), [change() for _ in range(10)])

"""Which page of the reference each public name is on. It does not need MkDocs."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import shapegrad as sg
from shapegrad._homes import HOMES

# The pages, by section. A pattern is a file of the package, or `file:name`. A name goes to the
# longest pattern that matches it, so a new one joins its neighbours or else an "Other" page.
TOPICS = {
    "Tensors": {
        "Tensor": "_tensor.tensor",
        "Creating tensors": "_ops.{create,grids,exchange}",
        "Random numbers": "_ops.{random,sampling,truncated}",
        "Elementwise functions": "_ops.{unary,arithmetic,blending,rounding}",
        "Trigonometry and special functions": (
            "_ops.{trigonometry,special} _ops.unary:{sin,cos,erf}"
        ),
        "Activation functions": "_ops.{activations,rectifiers,softmax}",
        "Comparing and selecting": "_ops.{logic,select}",
        "Complex numbers": "_ops.complex_numbers",
        "Reductions and scans": (
            "_ops.{reduce,statistics,quantiles,skipping,scans,differences} _ops.softmax:logsumexp"
        ),
        "Sorting and searching": "_ops.{order,search,by_value}",
        "Reshaping, joining and splitting": "_ops.{move,join,split}",
        "Indexing and updating": "_ops.{index,update,diagonals}",
        "Matrix products": "_ops.{products,einsum} _core.precision",
        "Dtypes and devices": "_rules.dtypes _backends.* _ops.move:{astype,to}",
        "Other functions": "*",
    },
    "Autodiff": {
        "Gradients": "_tensor.* _core.context _types.tapes nn._checkpoint",
        "Function transforms": "_transforms.*",
        "Compiling and exporting": "_compile.* _onnx.*",
    },
    "Layers": {
        "Modules and containers": (
            "nn._{module,layer,state,containers,with_parameters,summary,lora}"
        ),
        "Linear and embedding layers": "nn._{linear,embedding*}",
        "Convolutions": "nn._{conv*,patches}",
        "Pooling": "nn._*pool*",
        "Normalisation": "nn._*norm*",
        "Activation layers": "nn._activations",
        "Dropout": "nn._*dropout*",
        "Recurrent layers": "nn._{recurrent,cells}",
        "Attention and transformers": "nn._{attention,transformer*,rotary,kv_cache}",
        "Flattening and resizing": (
            "nn._{flatten,resize,pixel_shuffle,*grid*} nn._pool_layers:Upscale2d"
        ),
        "Initialisers": "nn.init nn._skip_init",
        "Other layers": "nn.*",
    },
    "Training": {
        "Losses and distances": "nn.*:*_loss nn._{*loss*,cross_entropy,likelihoods,vectors,cdist}",
        "Optimizers and schedules": "optim.*",
        "Data": "data.*",
        "Saving and loading": "_io.*",
        "Distributed training": "distributed.*",
    },
    "Mathematics": {
        "Linear algebra": "linalg.*",
        "Fourier transforms": "fft.*",
        "Distributions": "distributions.*",
    },
    "Checking": {
        "Shape types": "_types.* _checked.* _tensor.tensor:AnyTensor",
        "Debugging and testing": "_debug.* _core.anomaly testing",
        "Errors": "_rules.errors",
    },
}

# The classes that only a result has, with how the methods of each are written.
_RESULTS = {"x.at[key]": type(sg.zeros(()).at[()]), "compiled": type(sg.compile(print))}


class Entry(NamedTuple):
    name: str  # as a program writes it, such as `nn.Linear`
    path: str  # where mkdocstrings finds it
    members: tuple["Entry", ...] = ()


def pages() -> dict[str, list[Entry]]:
    """The entries of each topic that has any."""
    found: dict[str, list[Entry]] = {}
    for home, entry in _entries():
        found.setdefault(topic_of(home, entry.name.rpartition(".")[2]), []).append(entry)
    return found


def topic_of(module: str, name: str) -> str:
    key = f"{module.removeprefix('shapegrad.')}:{name}"
    matches = (
        (len(pattern), topic)
        for topics in TOPICS.values()
        for topic, patterns in topics.items()
        for pattern in _expanded(patterns)
        if fnmatchcase(key, pattern if ":" in pattern else f"{pattern}:*")
    )
    return max(matches)[1]


def _expanded(patterns: str) -> Iterator[str]:
    """`a.{b,c} d` is `a.b`, `a.c` and `d`."""
    for pattern in patterns.split():
        start, _, choices = pattern.removesuffix("}").partition("{")
        yield from (start + choice for choice in choices.split(","))


def _namespaces(package: Any) -> Iterator[Any]:
    yield package
    for x in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}."):
        if "._" not in x.name and x.name != "shapegrad.mypy":
            yield from _namespaces(importlib.import_module(x.name))


def _entries() -> Iterator[tuple[str, Entry]]:
    """Each with the module that defines it."""
    public = [
        (module.__name__, name, x)
        for module in _namespaces(sg)
        for name in sorted(module.__all__)
        if not inspect.ismodule(x := getattr(module, name))
    ]
    listed = {id(x) for _, _, x in public}
    for namespace, name, x in public:
        home = HOMES.get(namespace, {}).get(name) or x.__module__
        prefix = namespace.removeprefix("shapegrad.").replace("shapegrad", "sg")
        path = f"{home}.{name}"
        yield home, Entry(f"{prefix}.{name}", path, tuple(_members(x, name, path, listed)))
    for name, cls in _RESULTS.items():
        for member in _members(cls, name, f"{cls.__module__}.{cls.__name__}", listed):
            yield cls.__module__, member


def _members(cls: Any, name: str, path: str, listed: set[int]) -> Iterator[Entry]:
    """The methods and properties, but for those that a public base or function already shows."""
    if not inspect.isclass(cls):
        return
    shown = {owner for base in cls.__mro__[1:] if id(base) in listed for owner in base.__mro__}
    for attribute in dir(cls):
        owner = next(base for base in cls.__mro__ if attribute in vars(base))
        member = vars(owner)[attribute]
        is_own = owner.__module__.startswith("shapegrad") and owner not in shown
        is_code = inspect.isfunction(member) or isinstance(member, property)
        if is_own and is_code and not attribute.startswith("_") and id(member) not in listed:
            yield Entry(f"{name}.{attribute}", f"{path}.{attribute}")

"""Random programs, as source: lines that each apply one operation to earlier values."""

import math
import re

import numpy as np
from harness import Input

import shapegrad as sg
from shapegrad import nn

SIZES = (0, 1, 1, 2, 2, 3, 3, 4)
LARGEST = 150  # elements in a value


class Program:
    """`slips` is the chance that a size, an axis or a dtype is drawn blindly."""

    def __init__(self, random, slips=0.0):
        self.random, self.slips = random, slips
        self.inputs, self.lines, self.values, self.arrays = {}, {}, {}, {}
        self._numbers = np.random.default_rng(random.randrange(2**32))

    def extend(self, templates):
        """Adds a line and gives `None`, or gives the line that did not run, and its error."""
        x = self._operand()
        source = self.random.choice(templates)(self, x, self.values[x].shape)
        try:
            value = eval(source, {"sg": sg, "nn": nn, **self.values})
        except sg.ShapegradError as error:
            return source, error
        if value.size <= LARGEST:
            name = f"v{len(self.values)}"
            self.lines[name], self.values[name] = source, value
        return None

    def run(self, inputs):
        values = dict(inputs)
        for name, source in self.lines.items():
            values[name] = eval(source, {"sg": sg, "nn": nn, **values})
        return values

    def ancestors(self, *names):
        found = set(names)
        for name in reversed(self.lines):
            if name in found:
                found.update(re.findall(r"\bv\d+", self.lines[name]))
        return found

    def _operand(self):
        floats = [name for name, x in self.values.items() if x.dtype is sg.f64 or self.slips]
        if floats and self.random.random() < 0.8:
            return self.random.choice(floats[-4:] if self.chance() else floats)
        return self.new(self.shape(self.random.randint(0, 4)))

    def new(self, shape, kind="real", classes=0):
        if self.random.random() < self.slips / 3:
            # An index never becomes a mask, since only the run time knows how much one keeps.
            kind, classes = "real" if kind == "labels" else self.pick("real", "labels", "mask"), 1
        name, spec = f"v{len(self.values)}", Input(tuple(shape), kind, classes)
        self.inputs[name], self.arrays[name] = spec, np.asarray(spec.draw(self._numbers))
        self.values[name] = sg.tensor(self.arrays[name])
        return name

    def of(self, shape):
        """A value of this shape: often one that is in use already."""
        shape = self.near(shape)
        used = [n for n, x in self.values.items() if x.shape == shape and x.dtype is sg.f64]
        return self.random.choice(used) if used and self.chance(0.7) else self.new(shape)

    def indices(self, shape, classes):
        """All in range, even after a slip: the checker cannot know a tensor's values."""
        empty = (0, *shape[1:]) if not classes else shape
        return self.new(self.near(empty), "labels", 1 if self.slips else max(classes, 1))

    def chance(self, p=0.5):
        return self.random.random() < p

    def pick(self, *options):
        return self.random.choice(options)

    def size(self, right=None):
        return self.pick(*SIZES) if right is None or self.chance(self.slips) else right

    def shape(self, rank):
        return tuple(self.size() for _ in range(rank))

    def near(self, shape):
        if not self.chance(self.slips):
            return tuple(shape)
        place = self.random.randint(0, len(shape))
        return (
            *shape[:place],
            *self.shape(self.pick(0, 1, 1)),
            *shape[place + self.pick(0, 1, 1) :],
        )

    def axis(self, shape, added=0):
        reach = len(shape) + added + self.chance(self.slips)
        return self.random.randrange(-reach, reach) if reach else 0

    def axes(self, shape):
        some = tuple(axis for axis in range(len(shape)) if self.chance())
        return f"axis={self.pick(None, self.axis(shape), some)}, keepdims={self.chance()}"

    def shrunk(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(1 if self.chance(0.3) else n for n in shape[self.pick(0, 0, 1, 2) :])


def _resized(shape, axis, size):
    sizes = list(shape)
    if -len(shape) <= axis < len(shape):
        sizes[axis] = size
    return tuple(sizes)


def _size_at(shape, axis):
    return shape[axis] if -len(shape) <= axis < len(shape) else 1


def _subscript(p, x, shape):
    def bound():
        return p.pick("", "", p.random.randint(-4, 4))

    items = []
    for size in p.near(shape)[: p.random.randint(1, 4)]:
        items += ["None"] * p.chance(0.15)
        kind = p.random.random()
        if kind < 0.25 and size:
            items.append(str(p.random.randrange(-size, size)))
        elif kind < 0.45 and size and 0 not in shape:
            items.append(p.indices(p.pick((2,), (2,), (1,), (3, 1), ()), size))
        else:
            items.append(f"{bound()}:{bound()}:{p.pick('', '', 2, -1, -3)}")
    if not items or (p.slips and p.chance(0.2)):
        items.insert(p.random.randint(0, len(items)), "...")
    return f"{x}[{', '.join(items)}]"


def _reshape(p, x, shape):
    sizes = p.random.sample(shape, len(shape))
    cut = p.random.randint(0, len(sizes))
    target = p.near((math.prod(sizes[:cut]), *sizes[cut:]))
    return f"{x}.reshape({_resized(target, p.axis(target), -1) if p.chance() else target})"


def _by_index(p, x, shape):
    axis, count = p.axis(shape), p.size()
    size, outline = _size_at(shape, axis), _resized(shape, axis, count)
    if not size:
        return f"{x}.flip({axis})"
    return p.pick(
        lambda: f"{x}.index_select({axis}, {p.indices((count,), size)})",
        lambda: f"{x}.gather({axis}, {p.indices(outline, size)})",
        lambda: f"{x}.index_add({axis}, {p.indices((count,), size)}, {p.of(outline)})",
        lambda: f"{x}.scatter_add({axis}, {p.indices(outline, size)}, {p.of(outline)})",
    )()


def _concat(p, x, shape):
    axis = p.axis(shape)
    return f"sg.concat([{x}, {p.of(_resized(shape, axis, p.size()))}, {x}], axis={axis})"


def _narrow(p, x, shape):
    axis = p.axis(shape)
    start = p.random.randint(0, _size_at(shape, axis))
    return f"{x}.narrow({axis}, {start}, {p.size(_size_at(shape, axis) - start)})"


def _einsum(p, x, shape):
    sizes = dict(zip("abcdefgh", (*shape, p.size(), p.size()), strict=False))
    first, second = list(sizes)[: len(shape)], p.random.choices(list(sizes), k=p.pick(0, 1, 2, 3))
    output = [label for label in dict.fromkeys(second + first) if p.chance()]
    other = p.of([sizes[label] for label in second])
    return f"sg.einsum('{''.join(first)},{''.join(second)}->{''.join(output)}', {x}, {other})"


def _image(p, x, shape, rank=2):
    if len(shape) != rank + 2 or (0 in shape[2:] and not p.slips):
        shape = (p.pick(0, 1, 2), p.pick(1, 2), *(p.random.randint(1, 5) for _ in range(rank)))
        x = p.of(shape)
    return x, shape


def _pair(p, *options):
    return p.pick(p.pick(*options), (p.pick(*options), p.pick(*options)))


def _conv(p, x, shape):
    op, rank = p.pick(("conv1d", 1), ("conv2d", 2), ("conv_transpose2d", 2))
    x, shape = _image(p, x, shape, rank)
    groups, width = p.pick(1, max(shape[1], 1)), p.pick(1, 2)
    channels = (shape[1], width) if "transpose" in op else (width * groups, shape[1] // groups)
    weight = p.of((*channels, *(p.pick(1, 2, 3) for _ in range(rank))))
    setting = (lambda *n: _pair(p, *n)) if rank == 2 else p.pick
    padding = setting(0, 1, 2) if "transpose" in op or p.chance(0.8) else "'same'"
    extra = f", output_padding={p.pick(0, 0, 1)}" if "transpose" in op else ""
    return (
        f"nn.{op}({x}, {weight}, {p.of((width * groups,))}, stride={setting(1, 1, 2)}, "
        f"padding={padding}, dilation={setting(1, 1, 2)}, groups={p.size(groups)}{extra})"
    )


def _pool(op, extra=""):
    def template(p, x, shape):
        x, _ = _image(p, x, shape)
        settings = f"{_pair(p, 1, 2, 3)}, {p.pick(None, _pair(p, 1, 2, 3))}, {p.pick(0, 0, 1)}"
        return f"nn.{op}({x}, {settings}, ceil_mode={p.chance()}{extra})"

    return template


def _attention(p, x, shape):
    *batch, queries, width = (p.size(), p.size(), *shape)[-max(len(shape), 2) :]
    keys = p.size()
    k, v = p.of((*p.shrunk(batch), keys, width)), p.of((*batch, keys, p.size()))
    mask = p.new(p.near(p.shrunk((*batch, queries, keys))), "mask") if p.chance() else None
    return f"nn.attention({x}, {k}, {v}, {mask}, causal={p.chance()})"


def _bounded(source):
    """Keeps values and slopes moderate, so that finite differences stay exact."""
    return lambda p, x, shape: f"({source(p, x, shape)}).tanh()"


# These have a derivative everywhere, and finite values.
SMOOTH = [
    lambda p, x, s: f"{x}.{p.pick('sin', 'cos', 'tanh', 'sigmoid', 'gelu', 'silu', 'erf')}()",
    lambda p, x, s: f"({x}.square() + 1).{p.pick('log', 'sqrt', 'rsqrt', 'reciprocal')}()",
    lambda p, x, s: f"{x} {p.pick('+', '-')} {p.of(p.shrunk(s))}",
    lambda p, x, s: f"{p.of(p.shrunk(s))} * {x}.tanh()",
    lambda p, x, s: f"{x} / (2 + {p.of(s)}.cos())",
    lambda p, x, s: f"sg.where({p.new(p.near(p.shrunk(s)), 'mask')}, {x}, {p.of(p.shrunk(s))})",
    lambda p, x, s: f"{x}.masked_fill({p.new(p.near(p.shrunk(s)), 'mask')}, 1)",
    lambda p, x, s: f"{x}.sum({p.axes(s)})",
    lambda p, x, s: f"{x}.tanh().prod({p.axes(s)})",
    lambda p, x, s: f"{x}.pad((1, 0)).{p.pick('mean', 'var', 'logsumexp')}({p.axes(s)})",
    lambda p, x, s: f"{x}.{p.pick('softmax', 'log_softmax', 'cumsum', 'flip')}({p.axis(s)})",
    lambda p, x, s: f"{x}.roll({p.size()}, {p.axis(s)})",
    lambda p, x, s: (
        f"{x}.{p.pick('tril()', 'triu(1)', 'T', 'copy()', 'contiguous()', 'squeeze()')}"
    ),
    lambda p, x, s: f"{x}.unsqueeze({p.axis(s, 1)})",
    lambda p, x, s: f"{x}.{p.pick('transpose', 'flatten')}({p.axis(s)}, {p.axis(s)})",
    lambda p, x, s: f"{x}.permute({p.near(p.random.sample(range(len(s)), len(s)))})",
    lambda p, x, s: (
        f"{x}.broadcast_to({p.near((p.size(), *(p.size() if n == 1 else n for n in s)))})"
    ),
    lambda p, x, s: f"{x}.pad({tuple(p.shape(2) for _ in p.near(s))})",
    lambda p, x, s: f"{x}.split({p.pick(1, 2, 2)}, {p.axis(s)})[-1]",
    lambda p, x, s: f"sg.stack([{x}, {p.of(s)}], {p.axis(s, 1)})",
    *[_subscript] * 3,
    _reshape,
    _by_index,
    _concat,
    _narrow,
    _bounded(_einsum),
    _bounded(
        lambda p, x, s: f"{x} @ {p.of((*p.shrunk(s[:-2]), *s[-1:], *p.shape(p.pick(0, 1, 1))))}"
    ),
    _bounded(lambda p, x, s: f"nn.linear({x}, {p.of((2, *s[-1:]))}, {p.of((2,))})"),
    _bounded(_conv),
    _pool("avg_pool2d"),
    lambda p, x, s: f"nn.upscale2d({_image(p, x, s)[0]}, {_pair(p, 1, 2)}, 'bilinear')",
    lambda p, x, s: (
        f"nn.{p.pick('layer', 'rms')}_norm({x}, {p.near(s[-1:])}, {p.of(s[-1:])}, eps=0.5)"
    ),
    lambda p, x, s: f"nn.batch_norm({x}, None, None, {p.of(s[1:2])}, training=True, eps=0.5)",
    lambda p, x, s: f"nn.embedding({p.indices(p.shape(2), 3)}, {p.new((3, p.size()))})",
    _attention,
    _bounded(lambda p, x, s: f"nn.mse_loss({x}, {p.of(s)}, reduction='sum')"),
    lambda p, x, s: f"nn.bce_with_logits({x}, {p.of(s)}.sigmoid(), reduction='none')",
]

# These have kinks, or are not `Float`.
ROUGH = [
    lambda p, x, s: f"{x}.{p.pick('relu', 'abs', 'floor', 'sign', 'isnan')}()",
    lambda p, x, s: f"{x}.{p.pick('max', 'min', 'norm', 'std', 'any', 'all')}({p.axes(s)})",
    lambda p, x, s: f"{x}.{p.pick('argmax', 'argmin')}({p.axis(s)}, keepdims={p.chance()})",
    lambda p, x, s: f"{x}.topk({p.size()}, {p.axis(s)})[{p.pick(0, 1)}]",
    lambda p, x, s: f"{x}.sort({p.axis(s)})[{p.pick(0, 1)}]",
    lambda p, x, s: f"{x} {p.pick('<', '==', '&', '^')} {p.of(p.shrunk(s))}",
    lambda p, x, s: f"sg.maximum({x}, {p.pick(1, 0.5, p.of(s))})",
    lambda p, x, s: f"{x}.clip({p.of(p.shrunk(s))}, {p.pick(None, 9)})",
    lambda p, x, s: f"{x}.prelu({p.of(p.pick(s[1:2], p.shrunk(s)))})",
    lambda p, x, s: f"{x}.astype(sg.{p.pick('f32', 'f64', 'f64', 'i64', 'bool_', 'f16')})",
    lambda p, x, s: f"{x}.{p.pick('trace', 'trace', 'detach')}()",
    lambda p, x, s: f"nn.cross_entropy({x}.pad((0, 1)), {p.indices([n + 1 for n in s[:-1]], 1)})",
    _pool("max_pool2d"),
    _pool("min_pool2d", ", dilation=2"),
]

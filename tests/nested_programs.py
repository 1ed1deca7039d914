"""Random programs that nest transforms, as source for shapegrad and for PyTorch.

A program is one function, `main`. Each inner function reads the variables of those around it, and
one tensor often has several roles in a call, so a transform that confuses variables gets a wrong
number. The transforms are free names, which the caller binds to real ones or to an oracle's.
"""

import math
import random
import re
from dataclasses import dataclass, field

import numpy as np
from cases import CASES
from cases.linear_algebra import Regular
from harness import NAMES, Case, Input, is_float, tensors

import shapegrad as sg
from shapegrad import nn

SHAPES = [(), (2,), (3,), (3,), (2, 2), (2, 3), (2, 3), (3, 2), (1, 3), (2, 1, 2)]
LARGEST = 12  # elements in a variable, for each of which finite differences take two runs
CLASSES = 2  # so that any index fits any axis that is longer than 1
# A derivative can be large, and `sin` or `tanh` of it would leave the next derivative no digits.
SQUASH = "def squash(t): return t * (1 + t * t).rsqrt()"

# Random draws differ along a mapped axis, and no transform can know the shape that a mask selects.
ROWS = [
    case
    for case in CASES
    if not re.search("dropout|multinomial|Reference", case.source)
    and "Dyn" not in (case.static or "")
    and all(math.prod(x.shape) for x in case.inputs)
    and is_float(out := case(*tensors(case.arrays())))
    and out.size
]


@dataclass
class Scope:
    """The shapes of a function's variables, of those that it closes over, and of its indices."""

    own: dict = field(default_factory=dict)
    outer: dict = field(default_factory=dict)
    indices: dict = field(default_factory=dict)
    pullbacks: dict = field(default_factory=dict)  # the shapes that each takes and gives
    # There a draw would be repeated by backward, and a pullback's tape would count as a closure.
    is_in_custom_op: bool = False

    def __getitem__(self, name):
        return (self.outer | self.own)[name]

    def inner(self, own, indices):
        closure = self.outer | self.own, self.indices | indices, {**self.pullbacks}
        return Scope(own, *closure, self.is_in_custom_op)

    @property
    def newest(self):
        return next(reversed(self.own))


class NestedProgram:
    """`main` takes `inputs`, reads `constants`, and nests `depth` transforms.

    Now and then a function passes its variable through one of the `extras`, which are names of
    functions that keep the shape.
    """

    def __init__(self, seed, depth, is_scalar=False, extras=()):
        self.extras = extras
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.constants, self.nesting = {}, []
        self._lines, self._indent, self._count = [], 0, 0
        shapes = [self.pick(*SHAPES) for _ in range(self.pick(2, 2, 3))]
        self.inputs = [np.asarray(self.numbers.standard_normal(shape)) for shape in shapes]
        self.write(SQUASH)
        self.function(Scope(), shapes, depth, is_scalar=is_scalar, name="main")
        self.source, self.torch = ("\n".join(lines) for lines in zip(*self._lines, strict=True))

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, p=0.5):
        return self.random.random() < p

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def name(self, letter):
        self._count += 1
        return f"{letter}{self._count}"

    def write(self, source, torch=None):
        torch = Case(source, torch=torch).torch
        self._lines.append(["    " * self._indent + x for x in (source, torch)])

    def assign(self, scope, source, *shapes, torch=None, pattern=None):
        """Writes a statement that makes a variable of each shape, and gives their names."""
        names = [self.name("v") for _ in shapes]
        target = pattern.format(*names) if pattern else ", ".join(names)
        self.write(f"{target} = {source}", torch and f"{target} = {torch}")
        scope.own.update(zip(names, shapes, strict=True))
        return names

    # Operands

    def constant(self, shape, kind="real", classes=0):
        name = self.name("c")
        self.constants[name] = np.asarray(Input(tuple(shape), kind, classes).draw(self.numbers))
        return name

    def variable(self, scope):
        return self.pick(*(scope.outer if scope.outer and self.chance() else scope.own))

    def fitted(self, name, shape, wanted):
        """An expression of the wanted shape that depends on the variable."""
        if shape == wanted:
            return name
        size, count = math.prod(shape), math.prod(wanted)
        if size == count:
            return f"{name}.reshape({wanted})"
        if size < count and wanted and self.chance():
            return f"{name}.reshape((-1,))[{self.constant(wanted, 'labels', size)}]"
        matrix = self.constant((size, count))
        self.constants[matrix] /= math.sqrt(size)
        return f"({name}.reshape((-1,)) @ {matrix}).reshape({wanted})"

    def of(self, scope, shape):
        """An expression of this shape: where there is one, usually a variable as it is."""
        alike = [name for name, x in (scope.outer | scope.own).items() if x == shape]
        if self.chance(0.1):
            return self.constant(shape)
        name = self.pick(*alike) if alike and self.chance(0.8) else self.variable(scope)
        return self.fitted(name, scope[name], shape)

    def index(self, scope):
        """The name and the shape of a tensor of indices, which a `vmap` may be mapping."""
        if scope.indices and self.chance(0.8):
            return self.pick(*scope.indices.items())
        shape = self.pick((2,), (3,), (1, 2))
        return self.constant(shape, "labels", CLASSES), shape

    def arguments(self, scope, most=2):
        """Names of variables, which are often the same one, and their shapes."""
        names = [scope.newest if self.chance(0.6) else self.variable(scope)]
        for _ in range(self.random.randrange(most)):
            names.append(names[0] if self.chance(0.3) else self.variable(scope))
        if self.chance(0.1):  # then only the closure links the function to the outer transforms
            return [self.constant(scope[x]) for x in names], [scope[x] for x in names]
        return names, [scope[x] for x in names]

    # Statements

    def function(self, around, shapes, depth, *, indices=(), is_scalar=False, name=None, **form):
        """Writes a function, and gives its name and the shape of its result.

        With `is_packed` it takes one tuple, and with `has_aux` it also returns a second variable,
        whose shape is then given too.
        """
        name = name or self.name("f")
        own, mapped = ({self.name("v"): x for x in group} for group in (shapes, indices))
        parameters = ", ".join(own | mapped)
        scope = around.inner(own, mapped)
        self.write(f"def {name}({'packed' if form.get('is_packed') else parameters}):")
        self._indent += 1
        if form.get("is_packed"):
            self.write(f"({parameters},) = packed")
        first, result = next(iter(own)), self._body(scope, depth)
        if is_scalar:  # `grad` refuses a result that depends on no variable at all
            weights = self.fitted(first, shapes[0], scope[result])
            (result,) = self.assign(scope, f"({result} * {weights}).sum()", ())
        results = [result, self.variable(scope)] if form.get("has_aux") else [result]
        self.write(f"return {', '.join(results)}")
        self._indent -= 1
        return name, *(scope[x] for x in results)

    def _body(self, scope, depth):
        if not depth and scope.outer and self.chance(0.06):
            return self.variable(scope)  # the identity, or a function that ignores its arguments
        if self.chance(0.9):
            self._mix(scope, [*scope.own])
        for _ in range(self.pick(0, 1) if depth else self.pick(1, 2)):
            self._operation(scope)
        if self.extras and not scope.is_in_custom_op and self.chance():
            x = scope.newest
            self.assign(scope, f"{self.pick(*self.extras)}({x}) + {x}.cos()", scope[x])
        if scope.pullbacks and not scope.is_in_custom_op and self.chance():
            back, (taken, given) = self.pick(*scope.pullbacks.items())
            cotangent = self.fitted(scope.newest, scope[scope.newest], taken)
            self.assign(scope, f"squash({back}({cotangent})[0])", given)
        if depth and self.chance(0.12):  # so that inner functions call an outer one's pullback
            self._mix(scope, _vjp(self, scope, 0))
        if depth:
            transform = self.pick(*TRANSFORMS)
            self.nesting.append(transform.__name__.lstrip("_"))
            results = transform(self, scope, depth - 1)
            if len(results) > 1 or math.prod(scope[results[0]]) > LARGEST or self.chance(0.7):
                self._mix(scope, results)
        return scope.newest

    def _mix(self, scope, names):
        """A small variable that depends on all of these, and is linear in none."""
        names = self.random.sample(names, len(names))
        is_small = math.prod(scope[names[0]]) <= LARGEST
        shape = scope[names[0]] if is_small else self.pick(*SHAPES)
        terms = [self.fitted(x, scope[x], shape) for x in names]
        total = " - ".join([f"{terms[0]} * {self.of(scope, shape)}", *terms[1:]])
        self.assign(scope, self.pick(f"squash({total})", f"({total}).square().log1p()"), shape)
        for name in names:
            if math.prod(scope[name]) > LARGEST:
                del scope.own[name]

    def _operation(self, scope):
        x = scope.newest
        written = self.pick(*OPERATIONS)(self, scope, x, scope[x])
        source, torch = (written, None) if isinstance(written, str) else written
        shapes = scope.outer | scope.own
        values = {name: sg.ones(shape, sg.f64) for name, shape in shapes.items()}
        values |= {name: sg.zeros(shape, sg.i64) for name, shape in scope.indices.items()}
        values |= {c: sg.tensor(self.constants[c]) for c in re.findall(r"\bc\d+", source)}
        shape = eval(source, {"sg": sg, "nn": nn, **values}).shape
        results = self.assign(scope, source, shape, torch=torch)
        if math.prod(shape) > LARGEST:
            self._mix(scope, results)


# Operations: each gives an expression of `x`, and its twin if PyTorch spells it differently.


def _row(p, scope, x, shape):
    """A row of the table of operations. A constant is added to each input, so that none ties."""
    case, operands = p.pick(*ROWS), []
    for wanted in case.inputs:
        if wanted.kind in ("labels", "mask"):
            operands.append(p.constant(wanted.shape, wanted.kind, wanted.classes))
            continue
        varying, constant = p.fitted(x, scope[x], wanted.shape), p.constant(wanted.shape)
        if isinstance(wanted, Regular):  # it stays near a matrix that the row can take
            p.constants[constant] = wanted.draw(p.numbers)
            varying = f"0.1 * {varying}.sin()"
        real = f"({varying} + {constant})"
        suffix = {"real": "", "positive": ".sigmoid() + 0.5", "probabilities": ".softmax(-1)"}
        operands.append(real + suffix[wanted.kind])
        x = p.variable(scope)
    call = f"(lambda {', '.join(NAMES[: len(operands)])}: {{}})({', '.join(operands)}).tanh()"
    return call.format(case.source), call.format(case.torch)


def _matrix(p, scope, x):
    """`x` as a small matrix, which it may be already, and that one's shape."""
    shapes = (2, 2), (2, 3), (3, 2)
    shape = scope[x] if scope[x] in shapes else p.pick(*shapes)
    return p.fitted(x, scope[x], shape), shape


def _elementwise(p, scope, x, shape):
    other = p.of(scope, shape[p.pick(0, 0, 1, 2) :])
    return p.pick(
        f"{x} * {other}",
        f"{other} - {x}.cos()",
        f"{x} / (1 + {other}.square())",
        f"(1.5 + {x}.sin()) ** {other}.tanh()",
        f"({x}.square() + 1).{p.pick('log', 'sqrt', 'rsqrt')}() + {other}",
        f"{x}.{p.pick('sigmoid', 'erf', 'tanh')}() * {x}",
        f"({x} + {p.constant(shape)}).{p.pick('relu', 'abs')}() * {other}",
        f"sg.where({other} > {p.constant(shape)}, {x}, {other})",
    )


def _reduction(p, scope, x, shape):
    x, _ = _matrix(p, scope, x)
    name = p.pick("sum", "mean", "logsumexp", "prod")
    return f"{x}.{name}(axis={p.axis(2)}, keepdims={p.chance()})"


def _along_an_axis(p, scope, x, shape):
    x, shape = (x, shape) if shape else _matrix(p, scope, x)
    return f"{x}.{p.pick('softmax', 'log_softmax', 'cumsum')}({p.axis(len(shape))})"


def _movement(p, scope, x, shape):
    x, shape = _matrix(p, scope, x)
    other = p.of(scope, shape)
    return p.pick(
        f"{x}.T",
        f"{x}[{p.pick('1', ':, 1:', 'None, -1', '..., ::2')}]",
        f"sg.stack([{x}, {other}], {p.axis(3)})",
        f"sg.concat([{other}, {x}], {p.axis(2)})",
    )


def _product(p, scope, x, shape):
    x, (rows, width) = _matrix(p, scope, x)
    return p.pick(
        lambda: f"({x} @ {p.of(scope, p.pick((width,), (width, 2)))}).sin()",
        lambda: f"({x}.T @ {x}).tanh()",
        lambda: f"sg.einsum('ij,ik->kj', {x}, {p.of(scope, (rows, 2))}).sin()",
        lambda: f"nn.linear({x}, {p.of(scope, (2, width))}, {p.of(scope, (2,))}).tanh()",
    )()


def _indexing(p, scope, x, shape):
    (x, (rows, width)), (index, outline) = _matrix(p, scope, x), p.index(scope)
    flat, count = f"{index}.reshape((-1,))", math.prod(outline)
    return p.pick(
        lambda: f"{x}[{index}]",
        lambda: f"{x}[:, {index}]",
        lambda: f"{x}[{index}, 1 - {index}]",
        lambda: f"nn.embedding({index}, {x})",
        lambda: f"{x}.index_select(1, {flat})",
        lambda: f"{x}.gather(1, {flat}[None].broadcast_to({(rows, count)}))",
        lambda: f"{x}.index_add(0, {flat}, {p.of(scope, (count, width))})",
        lambda: f"nn.cross_entropy({x}[{p.constant((count,), 'labels', rows)}], {flat})",
    )()


def _norm(p, scope, x, shape):
    x, (_, width) = _matrix(p, scope, x)
    weight, bias = (p.of(scope, (width,)) for _ in range(2))
    return p.pick(
        f"nn.layer_norm({x}, ({width},), {weight}, {bias}, eps=0.5)",
        f"nn.rms_norm({x}, ({width},), {weight}, eps=0.5)",
        f"nn.batch_norm({x}, None, None, {weight}, {bias}, training=True, eps=0.5)",
    )


def _convolution(p, scope, x, shape):
    x, (height, width) = _matrix(p, scope, x)
    image, bias = f"{x}.reshape((1, 1, {height}, {width}))", p.of(scope, (2,))
    filters = p.of(scope, (2, 2))
    return p.pick(
        f"nn.conv2d({image}, {filters}.reshape((2, 1, 2, 1)), {bias}).tanh()",
        f"nn.conv2d({image}, {image}, stride=2, padding=1).tanh()",
        f"nn.conv1d({image}[0], {filters}.reshape((2, 1, 2))[:1].tile((2, {height}, 1)), {bias})",
    )


def _attention(p, scope, x, shape):
    x, shape = _matrix(p, scope, x)
    operands, is_causal = f"{x}, {p.of(scope, shape)}, {p.of(scope, shape)}", p.chance()
    return (
        f"nn.attention({operands}, causal={is_causal})",
        f"F.scaled_dot_product_attention({operands}, is_causal={is_causal})",
    )


OPERATIONS = [
    *[_elementwise, _row] * 3,
    *[_product, _indexing] * 2,
    _reduction,
    _along_an_axis,
    _movement,
    _norm,
    _convolution,
    _attention,
]


# Transforms: each writes an inner function and a call of it, and gives the names of the results.


def _tuple(items):
    return f"({', '.join(items)},)"


def _grad(p, scope, depth, transform="grad"):
    (names, shapes), is_packed, has_aux = p.arguments(scope), p.chance(0.3), p.chance(0.2)
    form = {"is_scalar": True, "is_packed": is_packed, "has_aux": has_aux}
    f, _, *aux = p.function(scope, shapes, depth, **form)
    given = _tuple(names) if is_packed else ", ".join(names)
    call = f"{transform}({f}{', has_aux=True' * has_aux})({given})"
    grads, pattern = (shapes, _tuple(["{}"] * len(shapes))) if is_packed else (shapes[:1], "{}")
    if transform == "grad":
        return p.assign(scope, call, *grads, *aux, pattern=pattern + ", {}" * has_aux)
    value = "({}, {}), " if has_aux else "{}, "
    return p.assign(scope, call, (), *aux, *grads, pattern=value + pattern)


def _value_and_grad(p, scope, depth):
    return _grad(p, scope, depth, "value_and_grad")


def _vjp(p, scope, depth):
    names, shapes = p.arguments(scope)
    (f, shape), back = p.function(scope, shapes, depth), p.name("back")
    results = p.assign(scope, f"vjp({f}, {', '.join(names)})", shape, pattern=f"{{}}, {back}")
    scope.pullbacks[back] = shape, shapes[0]
    for _ in range(p.pick(1, 1, 2)):
        pattern = _tuple(["{}"] * len(shapes))
        results += p.assign(scope, f"{back}({p.of(scope, shape)})", *shapes, pattern=pattern)
    return results


def _jvp(p, scope, depth):
    names, shapes = p.arguments(scope)
    f, shape = p.function(scope, shapes, depth)
    tangents = [p.of(scope, x) for x in shapes]
    return p.assign(scope, f"jvp({f}, {_tuple(names)}, {_tuple(tangents)})", shape, shape)


def _jacobian(p, scope, depth):
    names, shapes = p.arguments(scope)
    f, shape = p.function(scope, shapes, depth)
    return p.assign(scope, f"jacobian({f})({', '.join(names)})", shape + shapes[0])


def _hessian(p, scope, depth):
    names, shapes = p.arguments(scope)
    f, _ = p.function(scope, shapes, max(depth - 1, 0), is_scalar=True)
    return p.assign(scope, f"hessian({f})({', '.join(names)})", shapes[0] * 2)


def _vmap(p, scope, depth):
    names, shapes = p.arguments(scope, most=3)
    if not shapes[0]:
        names[0], shapes[0] = p.fitted(names[0], (), (2,)), (2,)
    in_axes = [p.axis(len(shapes[0]))]
    size = shapes[0][in_axes[0]]
    for shape in shapes[1:]:
        fitting = [axis for axis in range(-len(shape), len(shape)) if shape[axis] == size]
        in_axes.append(p.pick(None, *fitting))
    order = p.random.sample(range(len(names)), len(names))
    names, shapes, in_axes = ([x[i] for i in order] for x in (names, shapes, in_axes))
    inner = [_without(shape, axis) for shape, axis in zip(shapes, in_axes, strict=True)]
    indices = [p.pick((), (2,), (3,))] if p.chance(0.4) else []
    for shape in indices:
        in_axes.append(p.axis(len(shape) + 1))
        names.append(p.constant(_inserted(shape, in_axes[-1], size), "labels", CLASSES))

    f, *outputs = p.function(scope, inner, depth, indices=indices, has_aux=p.chance(0.2))
    out_axes = [p.axis(len(shape) + 1) for shape in outputs]
    settings = (tuple(x) if len(set(x)) > 1 else x[0] for x in (in_axes, out_axes))
    call = f"vmap({f}, {', '.join(map(str, settings))})({', '.join(names)})"
    return p.assign(scope, call, *map(_inserted, outputs, out_axes, [size] * len(outputs)))


def _without(shape, axis):
    return shape if axis is None else tuple(np.delete(shape, axis).tolist())


def _inserted(shape, axis, size):
    place = axis % (len(shape) + 1)
    return (*shape[:place], size, *shape[place:])


def _compile(p, scope, depth):
    """The second call has other data, so it replays what the first one captured."""
    names, shapes = p.arguments(scope)
    f, shape = p.function(scope, shapes, depth)
    p.write(f"{f} = compile({f})")
    results = p.assign(scope, f"{f}({', '.join(names)})", shape)
    changed = [f"{x}.cos()" if p.chance(0.7) else x for x in names[1:]]
    return results + p.assign(scope, f"{f}({', '.join([f'{names[0]}.sin()', *changed])})", shape)


def _checkpoint(p, scope, depth):
    names, shapes = p.arguments(scope)
    f, *outputs = p.function(scope, shapes, depth, has_aux=p.chance(0.2))
    return p.assign(scope, f"checkpoint({f})({', '.join(names)})", *outputs)


def _custom_op(p, scope, depth):
    """Its forward function may not close over a variable, since that would get no gradient."""
    names, shapes = p.arguments(scope, most=3)
    f, shape = p.function(Scope(is_in_custom_op=True), shapes, depth)
    backward = f"lambda g, *inputs: vjp({f}, *inputs)[1](g)"
    return p.assign(scope, f"custom_op({f}, {backward})({', '.join(names)})", shape)


TRANSFORMS = [
    *[_grad, _jvp] * 2,
    *[_vmap] * 4,
    *[_compile] * 2,
    _value_and_grad,
    _vjp,
    _jacobian,
    _hessian,
    _checkpoint,
    _custom_op,
]

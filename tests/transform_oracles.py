"""Two other sets of transforms, by the names that `nested_programs.py` uses."""

from types import SimpleNamespace

import numpy as np

import shapegrad as sg

STEP = 1e-6


def _unchanged(f, *backward, **settings):
    return f


# To a program's value and to all of its derivatives, these make no difference.
IDENTITIES = dict.fromkeys(("compile", "checkpoint", "custom_op"), _unchanged)


def _for_each(axes, values):
    return axes if isinstance(axes, tuple) else [axes] * len(values)


def _item(x, axis, position):
    return x if axis is None else x[(slice(None),) * (axis % x.ndim) + (position,)]


def _looped(f, in_axes, out_axes):
    def mapped(*args):
        pairs = [*zip(args, _for_each(in_axes, args), strict=True)]
        (size,) = {x.shape[axis] for x, axis in pairs if axis is not None}
        results = [f(*(_item(x, axis, i) for x, axis in pairs)) for i in range(size)]
        if not isinstance(results[0], tuple):
            return sg.stack(results, out_axes)
        return tuple(map(sg.stack, zip(*results, strict=True), _for_each(out_axes, results[0])))

    return mapped


class FiniteDifferences:
    """The outermost derivative by central differences, and `vmap` as a loop.

    Differences of differences would keep too few digits, so the derivatives further in are the
    library's. They are checked where they are outermost, in the programs that are less deep.
    """

    def __init__(self):
        self._is_outermost = True

    def names(self):
        def outermost(name):
            return lambda *args, **settings: getattr(self if self._is_outermost else sg, name)(
                *args, **settings
            )

        derivatives = "grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian"
        return {name: outermost(name) for name in derivatives} | IDENTITIES | {"vmap": _looped}

    def _call(self, f, args):
        self._is_outermost = False
        try:
            return f(*args)
        finally:
            self._is_outermost = True

    def _slope(self, f, primals, tangents):
        above, below = (
            self._call(f, [x + step * t for x, t in zip(primals, tangents, strict=True)])
            for step in (STEP, -STEP)
        )
        return (above - below) / (2 * STEP)

    def jvp(self, f, primals, tangents):
        return self._call(f, primals), self._slope(f, primals, tangents)

    def jacobian(self, f):
        def jacobian(x, *others):
            units = np.eye(x.size).reshape((x.size, *x.shape))
            slopes = [self._slope(lambda x: f(x, *others), [x], [sg.tensor(u)]) for u in units]
            return sg.stack(slopes, -1).reshape(slopes[0].shape + x.shape)

        return jacobian

    def hessian(self, f):
        return self.jacobian(sg.grad(f))

    def vjp(self, f, *primals):
        out = self._call(f, primals)
        jacobians = [
            self.jacobian(lambda x, at=at: f(*primals[:at], x, *primals[at + 1 :]))(x)
            for at, x in enumerate(primals)
        ]
        return out, lambda g: tuple(
            (g.reshape((-1,)) @ jacobian.reshape((g.size, -1))).reshape(x.shape)
            for jacobian, x in zip(jacobians, primals, strict=True)
        )

    def value_and_grad(self, f, has_aux=False):
        def both(first, *others):
            is_packed = isinstance(first, tuple)

            def scalar(*leaves):
                result = f(leaves if is_packed else leaves[0], *others)
                return result[0] if has_aux else result

            grads = self.vjp(scalar, *(first if is_packed else [first]))[1](sg.ones((), sg.f64))
            return self._call(f, [first, *others]), grads if is_packed else grads[0]

        return both

    def grad(self, f, has_aux=False):
        def gradient(*args):
            result, grads = self.value_and_grad(f, has_aux)(*args)
            return (grads, result[1]) if has_aux else grads

        return gradient


def _standardised(x, axes, weight, bias, eps):
    deviations = x - x.mean(axes, keepdim=True)
    return deviations / (deviations.square().mean(axes, keepdim=True) + eps).sqrt() * weight + bias


def _layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return _standardised(x, [*range(-len(shape), 0)], weight, bias, eps)


def _batch_norm(x, mean, variance, weight=None, bias=None, training=False, eps=1e-5):
    assert training
    shape = (-1,) + (1,) * (x.ndim - 2)
    affine = (1, 0) if weight is None else (weight.reshape(shape), bias.reshape(shape))
    return _standardised(x, [0, *range(2, x.ndim)], *affine, eps)


def torch_names(torch):
    func = torch.func

    def value_and_grad(f, has_aux=False):
        return lambda *args: func.grad_and_value(f, has_aux=has_aux)(*args)[::-1]

    def jvp(f, primals, tangents):  # PyTorch refuses a primal whose elements share memory
        return func.jvp(f, *(tuple(x.clone() for x in group) for group in (primals, tangents)))

    def vmap(f, in_axes, out_axes):  # PyTorch crashes on a negative axis for an unmapped result
        def mapped(*args):
            result = func.vmap(f, in_axes)(*args)
            if not isinstance(result, tuple):
                return result.movedim(0, out_axes)
            return tuple(map(torch.movedim, result, (0, 0), _for_each(out_axes, result)))

        return mapped

    # PyTorch's own have wrong third derivatives, and wrong gradients of their tangents.
    norms = {"layer_norm": _layer_norm, "batch_norm": _batch_norm}
    return IDENTITIES | {
        "torch": torch,
        "F": SimpleNamespace(**vars(torch.nn.functional) | norms),
        "grad": func.grad,
        "value_and_grad": value_and_grad,
        "vjp": func.vjp,
        "jvp": jvp,
        "jacobian": func.jacrev,
        "hessian": lambda f: func.jacrev(func.grad(f)),
        "vmap": vmap,
    }

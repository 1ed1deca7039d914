"""Why a sample may be left out. Any other refusal or difference fails the test."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import shapegrad as sg


@dataclass
class Sample:
    """A sample as an adapter gets it. `dtype` is the one that it was drawn for, and `expected` is
    what PyTorch gave."""

    entry: str
    dtype: type
    args: tuple
    kwargs: dict
    expected: object = None

    def __str__(self):
        arguments = [*map(_show, self.args), *(f"{k}={_show(v)}" for k, v in self.kwargs.items())]
        return f"{self.entry}({', '.join(arguments)})"

    @property
    def is_whole(self):
        return issubclass(self.dtype, sg.Int | sg.Bool)


def _show(x):
    if isinstance(x, sg.Tensor):
        return f"{x.dtype.__name__}{list(x.shape)}"
    if isinstance(x, list | tuple):
        return f"({', '.join(map(_show, x))})"
    return getattr(x, "__name__", repr(x))


@dataclass(frozen=True)
class Reason:
    """Holds where `error` is found in "Type: message" of what was raised, one of the patterns in
    `entries` matches the entry's name less `nn.functional.`, and `when` is true of the sample."""

    text: str
    error: str
    entries: str = "*"
    when: Callable = lambda sample: True

    def holds(self, sample, error):
        name = sample.entry.removeprefix("nn.functional.")
        return (
            re.search(self.error, f"{type(error).__name__}: {error}")
            and any(fnmatchcase(name, pattern) for pattern in self.entries.split())
            and self.when(sample)
        )


def _is_scalar(sample):
    return sample.args[0].ndim == 0


def _is_promoted(sample):
    results = sample.expected if isinstance(sample.expected, tuple) else [sample.expected]
    return sample.is_whole and (results[0].is_floating_point() or results[0].is_complex())


def _has_ties(sample):
    values = sample.args[0].flatten().tolist()
    return len(set(values)) < len(values)


_REAL_ONLY = """
    acos acosh asin asinh atan atanh cosh sinh tan tanh tanhshrink sigmoid exp2 expm1 ldexp log10
    log1p log2 logaddexp rsqrt lerp all any argwhere nonzero count_nonzero *cumprod diff *trapezoid
    trapz *logsumexp logcumsumexp std* var* norm* *_norm *normalize renorm dist pairwise_distance
    linalg.* cholesky* cross logdet matrix_exp pinverse qr svd trace triangular_solve conv* linear
    unfold l1_loss triplet_margin_loss
"""
_FLOAT_ONLY = """
    avg_pool?d conv* linear unfold interpolate.bi* upsample_bilinear local_response_norm median
    isclose nan_to_num signbit fmod div.trunc_rounding masked.logsumexp
"""
_NOT_FOR_BOOL = """
    add __radd__ mul __rmul__ square sign clamp_m?? addr outer kron index_add scatter_add
    conj conj_physical real H mH
"""
_GIVEN_NUMBERS = """
    add sub rsub addbmm addmv baddbmm index_add arange full full_like masked_fill hardtanh
    pad.constant local_response_norm masked.logsumexp
"""

# Errors that we raise for a sample that PyTorch takes.
REFUSALS = [
    Reason(
        "`Int` and `Bool` are not promoted to `Float`",
        "^DTypeError.*(needs a Float|a float scalar)",
        when=_is_promoted,
    ),
    Reason(
        "the operation takes no `Complex`", "^DTypeError.*needs a Float.*got c(64|128)", _REAL_ONLY
    ),
    Reason(
        "the operation takes no `Int`",
        "^DTypeError.*needs a Float tensor",
        _FLOAT_ONLY,
        lambda s: s.is_whole,
    ),
    Reason(
        "the operation takes no `Bool`",
        "^DTypeError.*needs a Float or Int.*got bool_",
        _NOT_FOR_BOOL,
    ),
    Reason(
        "the operation makes only `Float`", "^DTypeError.*cannot make [ciu]", "linspace logspace"
    ),
    Reason(
        "no conversion drops an imaginary part",
        "^DTypeError.*would drop the imaginary part",
        "bool byte int long half bfloat16 float double logical_* *_like *.with_dtype",
    ),
    Reason(
        "a number must fit the dtype",
        "^DTypeError.*does not fit",
        _GIVEN_NUMBERS,
        lambda s: s.is_whole,
    ),
    Reason(
        "two tensors have one dtype",
        "^DTypeError.*dtypes differ",
        "clamp l1_loss addbmm block_diag",
    ),
    Reason("an `Int` has no negative powers", "^DTypeError.*no negative powers", "__rpow__"),
    Reason("the strict broadcasting rule", "^ShapeError.*one operand would gain axes"),
    Reason("a scalar has no axes", "^(Shape|Rank)Error.*a scalar has no ax", when=_is_scalar),
    Reason(
        "a scalar has no axes",
        "^(Index|OutOfRange)Error",
        "index_* scatter* unfold unfold_copy",
        _is_scalar,
    ),
    Reason(
        "a mask or a bound does not enlarge the tensor",
        "must broadcast to the shape of the tensor",
        "masked_fill clamp_m??",
    ),
    Reason(
        "sizes that must be equal do not broadcast",
        "^ShapeError.*(must be equal|differ in size, 1 and)",
        "gaussian_nll_loss tensordot",
    ),
    Reason("only an axis of size 1 is squeezed", "squeeze: axis . has size 5, not 1", "squeeze*"),
    Reason(
        "a negative `ddof`, `eps` or `momentum`",
        "^ValueError.*(ddof|eps|momentum) must be .*, got -",
        "var* std* *_norm",
    ),
    Reason(
        "an empty tensor must have the right shape too",
        r"^(Shape|Rank)Error.*\((0,|2, 0)\)",
        "cat gather batch_norm",
    ),
    Reason(
        "an empty matrix has no norm of negative order",
        "matrix_norm: axis . is empty",
        "linalg.norm*",
    ),
    Reason(
        "embeddings have no `max_norm` or `scale_grad_by_freq`",
        "unexpected keyword argument '(max_norm|scale_grad_by_freq)'",
        "embedding embedding_bag",
    ),
]

# Results that differ from PyTorch's without being wrong.
DIFFERENCES = [
    Reason(
        "PyTorch orders equal values in no stated way",
        "another result 1",
        "sort topk kthvalue",
        _has_ties,
    ),
    Reason(
        "PyTorch orders equal values in no stated way", "another result 0", "argsort", _has_ties
    ),
    Reason(
        "equal values, in `Bool` or another `Int` dtype",
        "another dtype",
        "all any prod cumsum cumprod einsum sum_to_size bincount",
        lambda s: s.is_whole,
    ),
    Reason(
        "dropout is random",
        "another result",
        "scaled_dot_product_attention",
        lambda s: s.kwargs["dropout_p"] > 0,
    ),
    Reason(
        "the gradient of a norm at zero is zero",
        r"another gradient 0: \[0\. 0\. 0\. 0\.\]",
        "linalg.norm.subgradients_at_zero",
        lambda s: s.args[0].ndim == 2 and s.args[1:] in [(2,), (-2,), ("nuc",)],
    ),
]

# What PyTorch rejects and we take.
ALLOWANCES = [
    Reason("a range may be empty", "", "arange", lambda s: (s.args[1] - s.args[0]) * s.args[2] < 0),
    Reason("the value may broadcast", "", "masked_fill", lambda s: s.args[2].shape == (1,)),
    Reason("any number of axes", "", "t t_copy trace linalg.cross", lambda s: s.args[0].ndim > 2),
    Reason("there may be no channels", "", "max_pool?d", lambda s: s.args[0].size == 0),
]

"""Rows for the losses that are negative log-likelihoods."""

from harness import Case, Input, labels, positive

from cases._arguments import M

_CHANCES = Input(M, "probabilities")


def _ctc(arguments, *inputs):
    """PyTorch's gradient is the true one only through a `log_softmax`."""
    return Case(f"nn.ctc_loss(a.log_softmax(-1), {arguments})", *inputs)


CASES = [
    Case("nn.nll_loss(a, b)", (5, 3), labels(3, 5)),
    Case(
        "nn.nll_loss(a, b, c, ignore_index=1)",
        (2, 3, 3),
        labels(3, 2, 3),
        positive(3),
        torch="(lambda w: (F.nll_loss(a.mT, b, reduction='none') * w).sum() / w.sum())"
        "(c[b] * (b != 1))",
    ),
    Case("nn.nll_loss(a, b, reduction='none')", (4, 3), labels(3, 4)),
    Case("nn.binary_cross_entropy(a, b)", _CHANCES, _CHANCES),
    Case(
        "nn.binary_cross_entropy(a, b, c, reduction='none')",
        _CHANCES,
        _CHANCES,
        positive(3, 1),
        torch="F.binary_cross_entropy(a, b, reduction='none') * c",
    ),
    Case("nn.gaussian_nll_loss(a, b, c, True)", M, M, positive(3)),
    _ctc("b + 1, [4, 3], [2, 1]", (4, 2, 3), labels(2, 2, 2)),
    _ctc("b, (3, 1, 2), (2, 2, 0), 2, 'none', True", (3, 3, 3), labels(2, 4)),
]

"""Rows for losses."""

from harness import Case, Input, labels, positive

from cases._arguments import REDUCTIONS, M, V

CASES = [
    *(
        Case(f"nn.{loss}(a, b, {setting} {x})", M, M)
        for loss, setting in [
            ("l1_loss", ""),
            ("huber_loss", "delta=0.7,"),
            ("smooth_l1_loss", "beta=1.5,"),
            ("kl_div", "log_target=True,"),
        ]
        for x in REDUCTIONS
    ),
    Case("nn.smooth_l1_loss(a, b, beta=0)", M, M),
    Case("nn.rmse_loss(a, b)", M, M, torch="F.mse_loss(a, b).sqrt()"),
    Case("nn.kl_div(a, b, reduction='batchmean')", M, Input(M, "probabilities")),
    *(
        Case(
            f"nn.bce_with_logits(a, b, {x})",
            M,
            Input(M, "probabilities"),
            torch=f"F.binary_cross_entropy_with_logits(a, b, {x})",
        )
        for x in REDUCTIONS
    ),
    Case(
        "nn.bce_with_logits(a, b, weight=c, pos_weight=d)",
        M,
        Input(M, "probabilities"),
        positive(3, 1),
        positive(*V),
        torch="-(c * (d * b * F.logsigmoid(a) + (1 - b) * F.logsigmoid(-a))).mean()",
    ),
    *(
        Case(
            f"nn.cross_entropy(a, b, weight=c.astype(a.dtype) + 1, {x})",
            (7, 3),
            target,
            labels(4, 3),
            torch=f"F.cross_entropy(a, b, weight=c.double() + 1, {x})",
        )
        for target, x in [
            *((labels(3, 7), x) for x in (*REDUCTIONS, "label_smoothing=0.1, ignore_index=2")),
            (Input((7, 3), "probabilities"), "label_smoothing=0.1"),
        ]
    ),
    *(
        Case(f"nn.mse_loss(a, b, {option})", M, M)
        for option in ("", "reduction='sum'", "reduction='none'")
    ),
    *(
        Case(f"nn.cross_entropy(a, b, {x})", (7, 3), target)
        for target in (labels(3, 7), Input((7, 3), "probabilities"))
        for x in ("", "reduction='sum'", "reduction='none'", "label_smoothing=0.1")
    ),
    Case(
        "nn.cross_entropy(a, b, ignore_index=1, label_smoothing=0.2)",
        (2, 4, 3),
        labels(3, 2, 4),
        torch="F.cross_entropy(a.transpose(1, 2), b, ignore_index=1, label_smoothing=0.2)",
    ),
    Case("nn.cross_entropy(a, b)", V, labels(19)),
]

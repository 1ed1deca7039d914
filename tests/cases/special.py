"""Rows for trigonometric and special functions, and for the further activations."""

from harness import Case, LayerCase, positive

from cases._arguments import M, V

CASES = [
    *(Case(f"sg.{f}(a)", V) for f in ("atan", "sinh", "cosh", "asinh", "erfc")),
    *(Case(f"sg.{f}(a - 1.25)", positive(*V)) for f in ("tan", "asin", "acos", "atanh", "erfinv")),
    Case("sg.acosh(a + 1)", positive(*V)),
    Case("sg.log10(a)", positive(*V)),
    Case("sg.lgamma(a * 5) + (a / 2 - 3.1).lgamma()", positive(*V)),
    Case(  # PyTorch's derivative has only nine digits, unless the argument is large
        "sg.digamma(a * 5) + (a / 2 - 3.1).digamma()",
        positive(*V),
        torch="sum((x + 20).digamma() - sum(1 / (x + k) for k in range(20)) "
        "for x in (a * 5, a / 2 - 3.1))",
    ),
    Case("sg.logit(a / 2.2) + (a - 1).logit(0.2)", positive(*V)),
    *(
        Case(
            f"sg.{f}(a, b) * sg.{f}(0.5, a) + b.{f}(-1.5)",
            M,
            V,
            torch=f"a.{f}(b) * torch.tensor(0.5).{f}(a) + b.{f}(torch.tensor(-1.5))",
        )
        for f in ("atan2", "hypot", "logaddexp", "copysign")
    ),
    Case("sg.xlogy(a, b) + sg.xlogy(0.5, b) * a.xlogy(1.5)", M, positive(*V)),
    Case("sg.lerp(a, b, c) + a.lerp(b, 0.75)", M, V, (3, 1)),
    *(Case(f"sg.{f}(a)", V, torch=f"F.{f}(a)") for f in ("selu", "mish")),
    *(Case(f"sg.{f}(a * 4)", V, torch=f"F.{f}(a * 4)") for f in ("relu6", "hardswish")),
    Case("sg.hardsigmoid(a * 4)", V, torch="F.relu6(a * 4 + 3) / 6"),  # PyTorch's slope is an f32
    Case("sg.elu(a, 0.5)", V, torch="F.elu(a, 0.5)"),
    Case("sg.log_sigmoid(a)", V, torch="F.logsigmoid(a)"),
    Case("a.softplus(2, 1)", V, torch="F.softplus(a, 2, 1)"),
    Case("sg.glu(a)", (3, 38), torch="F.glu(a)"),
]

LAYER_CASES = [
    *(
        LayerCase(layer, (2, 3))
        for layer in (
            *("ELU(0.5)", "SELU()", "Mish()", "Hardswish()", "ReLU6()"),
            *("LogSigmoid()", "Softplus(2, 1)"),
        )
    ),
    LayerCase("Hardsigmoid()", (2, 3), torch="nn.ReLU6()(a + 3) / 6"),
    LayerCase("GLU(1)", (2, 4, 3)),
]

"""Rows for elementwise operations."""

from harness import Case, labels, mask, positive

from cases._arguments import BROADCASTS, CUBE, M, V

CASES = [
    *(Case(f"a {op} b", a, b) for op in "+-*" for a, b in BROADCASTS),
    *(Case("a / b", a, positive(*b)) for a, b in BROADCASTS),
    *(Case("a ** b", positive(*a), b) for a, b in BROADCASTS),
    *(Case(f"a {op} 1.5", positive(*M)) for op in ("+", "-", "*", "/", "**")),
    *(Case(f"1.5 {op} a", positive(*M)) for op in ("+", "-", "*", "/", "**")),
    *(Case(f"a ** {n}", M) for n in (0, 1, 2, 3)),
    *(Case("a % b", a, positive(*b)) for a, b in BROADCASTS[:4]),
    Case("a % -0.7 + 3 % b", M, positive(*M), torch="a % -0.7 + torch.tensor(3.0) % b"),
    Case(
        "a // b + a // 0.3 + 2 // b",
        M,
        positive(*V),
        torch="a * b * 0 + (a // b + a // 0.3 + 2 // b).detach()",
    ),
    Case("(a - 4) // (b + 1) + (a - 4) % (b + 1)", labels(9, *M), labels(3, *V)),
    *(Case(f"a {op} b", labels(9, *M), labels(3, *V)) for op in ("&", "|", "^", "<<", ">>")),
    *(Case(f"5 {op} a", labels(3, *M)) for op in ("&", "|", "^", "<<", ">>")),
    Case("~a & b | (a ^ True)", mask(*M), mask(*V)),
    Case("+a", M),
    Case("a * a + a", M),
    Case("a * b", mask(*V), M),
    Case("a * (a > 0) * b", M, mask(3, 1)),
    Case("(a.mean(0) * 4).astype(b.dtype) * b", mask(4, 3), (3,), torch="a.sum(0) * b"),
    Case("a + b", (0, 3), (3,)),
    Case("-a", M),
    Case("abs(a)", M),
    *(Case(f"sg.{op}(a, b)", a, b) for op in ("maximum", "minimum") for a, b in BROADCASTS[:4]),
    Case("a.maximum(0.25).minimum(1)", M, torch="a.clamp(0.25, 1)"),
    Case("sg.maximum(0.25, a)", M, torch="a.clamp(min=0.25)"),
    Case("sg.where(a > 0, b, c)", M, M, V),
    Case("sg.where(a < 0, a, 2.0)", M),
    *(Case(f"a {op} b", M, V) for op in ("<", "<=", ">", ">=", "==", "!=")),
    *(Case(f"sg.{op}(a, b)", labels(2, *M), labels(2, *V)) for op in ("eq", "ne")),
    Case("a * b - 3", labels(9, *M), labels(9, *V)),
    Case("a.masked_fill(b, -2.0)", CUBE, mask(3, 5)),
    Case("sg.masked_fill(a, b, c)", M, mask(3, 1), (), torch="torch.where(b, c, a)"),
    *(Case(f"sg.clip(a, {x})", M) for x in ("-0.5, 0.5", "min=0", "max=0")),
    *(Case(f"a.clip({x}=b)", M, V) for x in ("min", "max")),
    Case("(a * 2).clip(b, b[None] + c)", M, positive(*V), positive(3, 1)),
    *(
        Case(f"sg.{f}(a.log() / (b > 0).astype(a.dtype))", M, M, torch=f"(a.log() / (b > 0)).{f}()")
        for f in ("isnan", "isinf", "isfinite")
    ),
    Case(
        "sg.nan_to_num(a + (1 / b.astype(a.dtype)).log(), posinf=3)",
        M,
        mask(*M),
        torch="(a + (1 / b.double()).log()).nan_to_num(posinf=3)",
    ),
    Case("sg.affine(a, 3, -1)", M, torch="a * 3 - 1"),
    *(
        Case("sg.prelu(a, b)", a, b, torch="F.prelu(a, b)")
        for a, b in [(CUBE, (3,)), (M, (1,)), ((), ())]
    ),
    Case("a.prelu(b)", CUBE, (1, 5), torch="torch.where(a > 0, a, a * b)"),
    *(Case(f"sg.{f}(a)", M) for f in ["exp2", "expm1", "cos"]),
    Case("sg.sin(a)", M),
    *(Case(f"sg.{f}(a * 3)", M) for f in ["floor", "ceil", "round", "trunc", "sign"]),
    *(Case(f"sg.{f}(a)", positive(*M)) for f in ("rsqrt", "reciprocal", "log2", "log1p")),
    *(Case(f"sg.{f}(a)", M) for f in ["abs", "square", "exp", "erf", "tanh", "relu", "sigmoid"]),
    *(Case(f"sg.{f}(a)", positive(*M)) for f in ("sqrt", "log")),
    *(Case(f"sg.{f}(a)", M, torch=f"F.{f}(a)") for f in ("silu", "softplus", "gelu", "leaky_relu")),
    Case("a.leaky_relu(0.3)", M, torch="F.leaky_relu(a, 0.3)"),
    Case("a.gelu('tanh')", M, torch="F.gelu(a, approximate='tanh')"),
    Case("a.tanh().exp()", ()),
]

"""Rows for functions that make tensors."""

from harness import Case, positive

from cases._arguments import M

CASES = [
    *(
        Case(f"a + sg.{f}({x}, dtype=a.dtype, device=a.device)", (3, 4), torch=f"a + torch.{twin}")
        for f, x, twin in [
            ("zeros", "(3, 4)", "zeros(3, 4)"),
            ("ones", "4", "ones(4)"),
            ("full", "(3, 1), 2", "full((3, 1), 2)"),
            ("eye", "3, 4", "eye(3, 4)"),
            ("tri", "3, 4, 1", "ones(3, 4).tril(1)"),
            ("arange", "9, 1, -2", "arange(9, 1, -2)"),
            ("tensor", "[3, 1, 4, 1]", "tensor([3, 1, 4, 1])"),
        ]
    ),
    Case(
        "a.sqrt() + sg.linspace(-1, 0.5, 4, dtype=a.dtype, device=a.device)",
        positive(3, 4),
        torch="a.sqrt() + torch.linspace(-1, 0.5, 4)",
    ),
    Case("a * sg.full_like(a, 3) + sg.ones_like(a) + sg.zeros_like(a)", M),
]

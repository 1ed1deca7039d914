"""Rows for the attention and the positions of language models."""

from harness import Case, labels, mask

ATTEND = "F.scaled_dot_product_attention"
Q, K, V = (2, 4, 3, 2), (2, 2, 5, 2), (2, 2, 5, 3)
TO_THE_END = "torch.ones(3, 5).tril(2).bool()"


def _turned(positions, frequencies, interleaved=False):
    """PyTorch has no such function. This takes each pair for a complex number."""
    first, second = ("a[..., ::2]", "a[..., 1::2]") if interleaved else ("*a.chunk(2, -1)", "")
    turns = f"(1j * ({positions})[..., None].to(a.dtype) * ({frequencies})).exp()"
    pairs = f"torch.view_as_real(torch.complex({first}, {second}) * {turns})"
    return f"{pairs}{'' if interleaved else '.mT'}.flatten(-2)"


def _powers(base, half):
    return f"{base} ** (-torch.arange({half}, dtype=a.dtype) / {half})"


CASES = [
    Case("nn.attention(a, b, c, causal='end')", (2, 3, 2), (2, 5, 2), (2, 5, 3),
         torch=f"{ATTEND}(a, b, c, {TO_THE_END})"),
    Case("nn.attention(a, b, c, causal='end')", (7, 2), (5, 2), (5, 3),
         torch=f"{ATTEND}(a, b, c, torch.ones(7, 5).tril(-2).bool())"),
    Case("nn.attention(a, b, c, grouped=True)", (4, 5, 2), (2, 2, 2), (2, 2, 1),
         torch=f"{ATTEND}(a, b, c, enable_gqa=True)"),
    Case("nn.attention(a, b, c, d, 'end', grouped=True)", Q, K, V, mask(4, 1, 5),
         torch=f"{ATTEND}(a, b, c, d & {TO_THE_END}, enable_gqa=True)"),
    Case("nn.rotary(a)", (2, 3, 6), torch=_turned("torch.arange(3)", _powers(1e4, 3))),
    Case("nn.rotary(a, b)", (3, 2), labels(5), torch=_turned("b + torch.arange(3)", "1")),
    Case("nn.rotary(a, 7, 10.0, interleaved=True)", (3, 4),
         torch=_turned("torch.arange(7, 10)", _powers(10.0, 2), interleaved=True)),
    Case("nn.rotary(a, b, frequencies=c)", (2, 2, 3, 4), labels(5, 2, 1, 3), (2,),
         torch=_turned("b", "c")),
]  # fmt: skip

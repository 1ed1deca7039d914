"""Rows for directions and distances."""

from harness import Case

from cases._arguments import M

CASES = [
    Case("nn.normalize(a)", (2, 3, 2)),
    Case("nn.cosine_similarity(a, b, -1)", M, M[1:]),
    Case("nn.triplet_margin_loss(a, b, c, 2.0, 3, swap=True)", M, M, M),
    Case("nn.cdist(a, b)", (2, 3, 2), (2, 2), torch="torch.cdist(a, b)"),
    Case("nn.cdist(a, b, 1.5)", (2, 3), (3, 3), torch="torch.cdist(a, b, 1.5)"),
]

"""Rows for the distributions. Their draws are tested in `test_sampling.py`."""

import re

from harness import Case, labels, mask

M, V = (2, 3), (3,)
FACTOR = "(b * 0.2).tril() + sg.eye(3, dtype=b.dtype, device=b.device)"


def row(source, *inputs, torch=None):
    """`source` names the classes and `kl` without their module."""

    def qualified(text, library):
        text = text.replace("kl(", "kl_divergence(").replace("sg.", f"{library}.")
        return re.sub(r"\b([A-Z]\w+|kl_divergence)\(", rf"{library}.distributions.\1(", text)

    return Case(qualified(source, "sg"), *inputs, torch=qualified(torch or source, "torch"))


CASES = [
    row("Normal(a, b.exp()).log_prob(c)", (2, 1), (1, 3), V),
    row("Normal(a, 1e-30).rsample((2,))", V, torch="a.expand(2, 3)"),
    row("kl(Normal(a, b.exp()), Normal(0.5, 2)) + Normal(a, b.exp()).entropy()", M, V),
    row("Uniform(-a.exp(), 1 + b.exp()).log_prob(c.sigmoid())", V, (), M),
    row(
        "Bernoulli(logits=a).log_prob(b) * Bernoulli(a.sigmoid()).log_prob(b)",
        V,
        mask(*M),
        torch="Bernoulli(logits=a).log_prob(b.double()) ** 2",
    ),
    row("kl(Bernoulli(logits=a), Bernoulli(b.sigmoid())) + Bernoulli(logits=a).entropy()", V, V),
    row("Categorical(logits=a).log_prob(b)", M, labels(3, 4, 2)),
    row("kl(Categorical(a.exp()), Categorical(logits=b)) + Categorical(logits=b).entropy()", M, V),
    row(
        "Poisson(a.exp()).log_prob(b)",
        V,
        labels(6, *M),
        torch="Poisson(a.exp()).log_prob(b.double())",
    ),
    row("Gamma(a.exp(), b.exp()).log_prob(c.exp())", V, (), V),
    row("Beta(a.exp(), b.exp()).log_prob(c.sigmoid())", V, (), V),
    row("Dirichlet(a.exp()).log_prob(b.softmax(-1))", V, M),
    row(f"MultivariateNormal(a, scale_tril={FACTOR}).log_prob(c)", V, (3, 3), M),
]

"""The distributions of a policy or a variational autoencoder, made anew as in each step."""

from timed.operation import SQUARE, Operation

SETUP = """
D = lib.distributions
Normal, Categorical, Bernoulli, kl = D.Normal, D.Categorical, D.Bernoulli, D.kl_divergence
b = b.abs() + 0.5
classes, coins = Categorical(logits=a).sample(), Bernoulli(logits=a).sample()
"""
DRAWS = ["Normal(a, b).sample()", "Categorical(logits=a).sample()", "Bernoulli(logits=a).sample()"]
TRAINED = [
    "Normal(a, b).rsample()",
    "Normal(a, b).log_prob(coins)",
    "kl(Normal(a, b), Normal(0.0, 1.0))",
    "Categorical(logits=a).log_prob(classes)",
    "Categorical(logits=a).entropy()",
    "Bernoulli(logits=a).log_prob(coins)",
]
OPERATIONS = [
    Operation(source, shapes * 2, setup=SETUP, has_backward=source in TRAINED)
    for source in DRAWS + TRAINED
    for shapes in ([(64, 6)], SQUARE)
]
OPERATIONS += [
    Operation(f"D.{source}.rsample()", [(256, 32)] * 2, setup=SETUP, has_backward=True)
    for source in ("Gamma(b, 1.0)", "Beta(b, b + 1)", "Dirichlet(b)")
]

"""Matrix factorisation with a million users. A step costs only the rows that its batch reads.

The ratings are made up: each is the product of a user's taste and a film's traits. As on a real
site, most users have rated nothing, so their rows get no gradient and are never written.
"""

from typing import NewType, TypeAlias, TypeVar

from tqdm import trange

import shapegrad as sg
from shapegrad import Cpu, Tape, Tensor, f32, i64, nn, optim

Batch = NewType("Batch", int)
T = TypeVar("T", bound=Tape)
Ids: TypeAlias = Tensor[tuple[Batch], i64]
Ratings: TypeAlias = Tensor[tuple[Batch]]

ACTIVE_USERS, STEPS = 3000, 1000


class Factors(nn.Module):
    def __init__(self, scale: float) -> None:
        self.users = nn.Embedding(1_000_000, 8)
        self.films = nn.Embedding(500, 8)
        for table in self.parameters():
            table.assign(scale * table)

    def __call__(
        self, users: Tensor[tuple[Batch], i64, Cpu, T], films: Tensor[tuple[Batch], i64, Cpu, T]
    ) -> Tensor[tuple[Batch], f32, Cpu, T]:
        return (self.users(users) * self.films(films)).sum(-1)


def main() -> None:
    sg.seed(0)
    truth, model = Factors(scale=0.6).freeze(), Factors(scale=0.1)
    active = sg.randint(0, 1_000_000, (ACTIVE_USERS,))
    opt = optim.SparseAdam(model, lr=optim.cosine(0.05, STEPS))
    before = model.users.weight.detach()

    def sample(size: Batch) -> tuple[Ids, Ids, Ratings]:
        users, films = active[sg.randint(0, ACTIVE_USERS, (size,))], sg.randint(0, 500, (size,))
        return users, films, truth(users, films)

    @sg.compile
    def train(users: Ids, films: Ids, ratings: Ratings) -> sg.Gradients:
        grads = nn.mse_loss(model(users.trace(), films.trace()), ratings).backward(wrt=model)
        opt.step(grads)
        return grads

    for _ in trange(STEPS - 1):
        train(*sample(Batch(1024)))
    grads = train(*sample(Batch(1024)))

    users, films, ratings = sample(Batch(10_000))
    error = nn.rmse_loss(model(users, films), ratings).item()
    indices, values = grads.rows(model.users.weight)
    changed = model.users.weight.detach().ne(before).any(1).sum().item()
    print(f"error on a fresh sample: {error:.4f}, where ratings vary by {ratings.std().item():.2f}")
    print(f"the last gradient of the users' table: {values.shape}, from row {indices[0].item()} on")
    print(
        f"gradients at their peak: {grads.stats.peak_bytes:,} bytes; the table: {4 * before.size:,}"
    )
    print(f"rows ever written: {changed:,}")
    assert error < 0.05
    assert grads.stats.peak_bytes < 4 * before.size / 100
    assert changed == len(set(active.numpy().tolist()))


if __name__ == "__main__":
    main()

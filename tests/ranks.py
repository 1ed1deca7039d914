"""Programs for `test_distributed.py` to launch: `python ranks.py NAME FOLDER`."""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import resumable

import shapegrad as sg
from shapegrad import distributed, nn, optim
from shapegrad._backends import world
from shapegrad.distributed import _gradients

if sys.argv[1] == "early" and os.environ["PMI_RANK"] == "1":
    raise FileNotFoundError("no data on this machine")
if sys.argv[1] == "children" and __name__ == "__main__":  # before this rank has joined the job
    EARLY = subprocess.check_output(
        [sys.executable, "-c", "import shapegrad as sg; print(sg.distributed.world_size())"]
    )
FOLDER, RANK = Path(sys.argv[2]), distributed.rank()
world._GRACE_SECONDS = 0.1


class Heads(nn.Module):
    def __init__(self, width=6):
        self.trunk = nn.Linear(4, width, dtype=sg.f64)
        self.heads = [nn.Linear(width, 1, dtype=sg.f64) for _ in range(4)]
        self.scale = nn.Parameter(sg.ones(()))  # of another dtype

    def loss(self, x, kinds):
        """Each row goes to the head of its kind. No row is of the last kind."""
        hidden, total = self.trunk(sg.tensor(x).trace()).tanh(), sg.zeros((), sg.f64)
        for kind in np.unique(kinds):
            rows = sg.tensor(np.flatnonzero(kinds == kind))
            total = total + (self.heads[kind](hidden[rows]) - 1).square().sum()
        return (total + 0 * hidden.sum()) * self.scale.astype(sg.f64) / len(x)


def train():
    """Batches of 5, 5 and 1: uneven shards, an empty one, and ranks that reach other heads."""
    _gradients._BUCKET_BYTES = 100
    sg.seed(RANK)
    model, data = Heads(), np.random.default_rng(0).standard_normal((11, 4))
    distributed.broadcast_parameters(model)
    opt, seen = optim.AdamW(model, lr=0.05, unused="skip"), []
    batches = sg.data.batches(data, np.arange(11), batch_size=5, shuffle=True, shard=True)
    for x, rows in (batch for _ in range(4) for batch in batches):
        grads = model.loss(x, rows % 3).backward(wrt=model)
        distributed.average_gradients(grads, model, weight=len(x))
        assert model.heads[3].weight not in grads
        opt.step(grads)
        seen += rows.tolist()
    distributed.save(FOLDER / "run.safetensors", model, opt)
    assert (FOLDER / "run.safetensors").exists()
    facts = {"rows": np.array(seen), "threads": np.array(sg.get_num_threads())}
    sg.save_tensors(FOLDER / f"{RANK}.npz", model.state_dict() | facts)


def tables():
    """Each rank works out every rank's dense gradient too. Rank 1 never reads `rare`, reads `tied`
    densely, and has no weight in the second round. For rank 2 the tables are small."""
    _gradients._BUCKET_BYTES = 100
    sg.seed(0)
    model, size = nn.Module(), distributed.world_size()
    names = ["shared", "rare", "tied", "unread"]
    vars(model).update({name: nn.Parameter(sg.randn((800, 3), sg.f64)) for name in names})

    def gradients(rank):
        ids = sg.tensor([5, -1, 5, *range(rank + 1)] * (1 + 20 * (rank == 2))).trace()
        other = model.tied.sum() if rank == 1 else model.rare[ids].sum() * model.tied[ids].sum()
        return (model.shared[ids].sin().sum() + other).backward()

    for weights in ([1, 2, 3][:size], [1, 0, 3][:size]):
        grads = gradients(RANK)
        distributed.average_gradients(grads, model, weights[RANK])
        assert model.unread not in grads
        for w in (model.shared, model.rare, model.tied):
            terms = [(gradients(rank).get(w), share) for rank, share in enumerate(weights)]
            mean = sum(x.numpy() * share for x, share in terms if x is not None) / sum(weights)
            np.testing.assert_allclose(grads[w].numpy(), mean, atol=1e-12)
            assert grads.rows(w)[0].tolist() == np.flatnonzero(mean.any(1)).tolist()
        optim.SparseAdam(model, unused="skip").step(grads)


def resume():
    for name, seed in (("own", RANK), ("same", 0)):
        sg.seed(seed)
        (model, opt), path = resumable.made(), FOLDER / f"{name}.safetensors"
        distributed.broadcast_parameters(model)
        resumable.train(model, opt, 5)
        distributed.save(path, model, opt)
        resumable.train(model, opt, 9)
        sg.seed(seed)
        twin, resumed = resumable.made()
        sg.load(path, twin, resumed)
        resumable.train(twin, resumed, 9)
        assert [x.tolist() for x in twin.parameters()] == [x.tolist() for x in model.parameters()]


def metrics():
    """Also what a world of one gives."""
    ranks, reduced = range(distributed.world_size()), distributed.all_reduce
    if ranks[-1] == RANK:
        time.sleep(0.1)
        (FOLDER / "late").touch()
    distributed.barrier()
    assert (FOLDER / "late").exists()

    each = np.array([[[rank, -rank], [0.5, np.nan if rank == 1 else 0]] for rank in ranks], "f")
    for op in ("sum", "mean", "max", "min"):
        found = reduced(sg.tensor(each[RANK]).trace().T, op).numpy()
        np.testing.assert_allclose(found, getattr(each, op)(0).T, strict=True)
        np.testing.assert_equal(reduced(each[RANK, 1, 1], op), found[1, 1])
    assert reduced(2**70 + RANK) == sum(2**70 + rank for rank in ranks)
    assert reduced(0.5 if RANK else 0, op="mean") == 0.5 * ranks[-1] / len(ranks)
    assert reduced(sg.tensor(True)).item() == len(ranks)

    # A disagreement is an error on every rank, after which the job can go on.
    for disagree, words in [
        (lambda: reduced(sg.zeros((RANK,))), "f32 (0,), rank 1 has the sum of f32 (1,)"),
        (lambda: reduced(1, "max" if RANK else "min"), "rank 1 has the max of a number"),
        (lambda: reduced(1) if RANK else distributed.barrier(), "rank 1 to all_reduce"),
    ][: 3 * (len(ranks) > 1)]:
        try:
            message = disagree()
        except sg.DistributedError as error:
            message = str(error)
        assert words in message


def averaging(model):
    distributed.average_gradients(model.loss(np.ones((1, 4)), np.zeros(1, int)).backward(), model)


def exception():
    if RANK == 1:
        raise RuntimeError("out of biscuits")
    averaging(Heads())


def early():
    averaging(Heads())


def other_model():
    averaging(Heads(6 + RANK))


def fewer_steps():
    for _ in range(2 - RANK):
        averaging(Heads())


def loaded():
    """Batches of 5, 5 and 1, so that a part is empty. The ranks have different seeds."""

    class Draws:
        def __len__(self):
            return 11

        def __getitem__(self, index):
            return np.array([index, sg.rand(()).item(), np.random.rand(), random.random()]), "a"

    def collate(items):
        return {"x": np.stack([x for x, _ in items]), "names": [name for _, name in items]}

    def epochs(loader):
        return [batch for _ in range(2) for batch in loader]

    def new_loader(**settings):
        sg.seed(RANK)
        return sg.data.Loader(Draws(), 5, shuffle=True, shard=True, **settings)

    plain = epochs(new_loader(workers=RANK + 1))
    for (x, names), other in zip(plain, epochs(new_loader(collate=collate)), strict=True):
        assert (x.shape, len(names)) == ((len(other["names"]), 4), len(other["x"]))
        assert x.tolist() == other["x"].tolist()
    (FOLDER / f"{RANK}.json").write_text(json.dumps([x.tolist() for x, _ in plain]))


def other_data():
    list(sg.data.batches(np.arange(9 + RANK), batch_size=2, shard=True))


def unwritable():
    distributed.save(FOLDER / "reserved.json", Heads())


def in_the_users_barrier(end):
    from mpi4py import MPI

    world._FORWARDING_SECONDS = 0  # the test reads only the status
    if RANK == 1:
        end()
    MPI.COMM_WORLD.barrier()


def throw(error):
    raise error


def exits():
    in_the_users_barrier(lambda: sys.exit(7))


def raises_exit():
    in_the_users_barrier(lambda: throw(SystemExit("no disk")))


def own_hook():
    sys.excepthook = sys.__excepthook__
    in_the_users_barrier(lambda: throw(RuntimeError("out of biscuits")))


def goes_on():
    """None of these exits is a failure, so rank 0 has all the time that it needs."""
    if RANK == 1:
        threading.Thread(target=sys.exit, args=[1]).start()
        try:
            sys.exit(1)
        except SystemExit:
            return
    time.sleep(0.3)


def as_a_child(results):
    averaging(Heads())
    results.put((distributed.rank(), distributed.world_size()))


def children():
    assert EARLY == b"1\n"
    context = multiprocessing.get_context(["spawn", "fork"][RANK])
    child = context.Process(target=as_a_child, args=[results := context.SimpleQueue()])
    child.start()
    child.join()
    assert child.exitcode == 0
    assert (results.get(), distributed.world_size()) == ((0, 1), 2)
    averaging(Heads())
    goes_on()


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""Real MPI ranks, beside one process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors

import shapegrad as sg
from examples import FOLDER as EXAMPLES, figure
from shapegrad import distributed, nn
from shapegrad._backends import cpu
from shapegrad._backends.world import World

PROGRAMS = Path(__file__).with_name("ranks.py")


def launched(ranks, *arguments, python=("-m", "mpi4py"), cwd=None, **variables):
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks > 1 else []
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | variables
    command = [*mpiexec, sys.executable, *(python if ranks > 1 else ()), *arguments]
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=120,
        cwd=cwd,
        env=environment,
    )


def trained(ranks, folder):
    result = launched(ranks, PROGRAMS, "train", folder)
    assert result.returncode == 0, result.stderr
    return [dict(np.load(folder / f"{rank}.npz")) for rank in range(ranks)]


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_reproduce_one_process(ranks, tmp_path):
    (alone,), together = trained(1, tmp_path), trained(ranks, tmp_path)
    rows = np.concatenate([each.pop("rows") for each in together])
    assert sorted(rows) == sorted(alone.pop("rows"))
    assert {each.pop("threads").item() for each in together} == {max(1, len(cpu.cores()) // ranks)}
    for name, first in together[0].items():
        np.testing.assert_allclose(first, alone[name], rtol=0, atol=1e-6)
        assert all((each[name] == first).all() for each in together)
    assert not any(
        "heads.3.weight/" in name for name in sg.load_tensors(tmp_path / "run.safetensors")
    )


def test_averaging_keeps_the_rows_that_any_rank_reached(tmp_path):
    result = launched(3, PROGRAMS, "tables", tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_barrier_and_all_reduce(ranks, tmp_path):
    result = launched(ranks, PROGRAMS, "metrics", tmp_path)
    assert result.returncode == 0, result.stderr


def test_what_all_reduce_refuses():
    with pytest.raises(ValueError, match="all_reduce: op must be"):
        distributed.all_reduce(1, "avg")
    with pytest.raises(sg.DTypeError, match="all_reduce: expected a tensor, got list"):
        distributed.all_reduce([1])
    with pytest.raises(sg.CompileError, match="a replay cannot talk to other ranks"):
        sg.compile(distributed.all_reduce)(sg.ones(()))


def test_ranks_with_their_own_seeds_resume_bit_for_bit(tmp_path):
    result = launched(2, PROGRAMS, "resume", tmp_path, PYTHONWARNINGS="error::UserWarning")
    assert result.returncode == 0, result.stderr
    released = ["optimizer", "steps", "rates", "parameter_steps", "random"]
    for name, format, fields in (("same", "1", released), ("own", "2", [*released, "rank_random"])):
        with safetensors.safe_open(tmp_path / f"{name}.safetensors", "np") as file:
            assert file.metadata()["shapegrad.format"] == format
            assert list(json.loads(file.metadata()["shapegrad.training"])) == fields


@pytest.mark.parametrize(
    ("program", "python", "message"),
    [
        ("exception", ("-m", "mpi4py"), "out of biscuits"),
        ("early", ("-m", "mpi4py"), "no data on this machine"),
        ("exception", (), "rank 1 of 2 failed, which ends the job"),
        (
            "other_model",
            (),
            "trunk.weight of f64 (6, 4), rank 1 has the trainable trunk.weight of f64 (7, 4)",
        ),
        (
            "fewer_steps",
            ("-m", "mpi4py"),
            "rank 0 has come to average_gradients, and rank 1 to its exit",
        ),
        ("other_data", (), "where rank 0 has 9 rows, rank 1 has 10 rows"),
        ("unwritable", (), "are reserved"),
    ],
)
def test_trouble_ends_the_job_with_a_message(program, python, message, tmp_path):
    result = launched(2, PROGRAMS, program, tmp_path, python=python)
    assert result.returncode != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    ("program", "python", "status"),
    [("exits", (), 7), ("raises_exit", ("-m", "mpi4py"), 1), ("own_hook", (), 1)],
)
def test_a_failure_ends_a_job_that_waits_in_the_users_own_call(program, python, status, tmp_path):
    result = launched(2, PROGRAMS, program, tmp_path, python=python, MPIEXEC_TIMEOUT="30")
    assert result.returncode == status, result.stderr


def test_a_child_of_a_rank_is_a_world_of_one(tmp_path):
    result = launched(2, PROGRAMS, "children", tmp_path, python=(), MPIEXEC_TIMEOUT="30")
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


STEP = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "4", "PMIX_RANK": "0"}


@pytest.mark.parametrize(
    ("variables", "is_alone"),
    [
        (STEP | {"PMIX_NAMESPACE": "slurm.pmix.7.0"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0", "PMIX_NAMESPACE": "prterun@1"}, True),
        (STEP | {"SLURM_STEP_NUM_TASKS": "2"}, False),
        (STEP | {"OMPI_COMM_WORLD_SIZE": "2"}, False),
        (STEP | {"PMIX_NAMESPACE": "prterun@1"}, False),
        ({"PMIX_RANK": "0"}, False),
    ],
)
def test_a_launch_of_one_task_needs_no_mpi(variables, is_alone, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    if is_alone:
        assert World().size == 1
    else:
        with pytest.raises(sg.DistributedError, match="mpi4py did not load"):
            World()


def test_the_manual_gives_open_mpi_its_cores_and_slots():
    manual = (EXAMPLES.parent / "docs" / "devices.md").read_text()
    one_machine, several = re.search(r"# Open MPI\n(.*)\n(.*)\n", manual).groups()
    assert all("--bind-to none" in line for line in (one_machine, several))
    assert sum(map(int, re.findall(r":(\d+)", several))) == int(re.search(r"-n (\d+)", several)[1])


def test_a_launch_without_mpi4py_says_what_to_install():
    source = "import sys, shapegrad as sg; sys.modules['mpi4py'] = None; sg.distributed.rank()"
    assert "pip install 'shapegrad[mpi]'" in launched(1, "-c", source, PMI_SIZE="2").stderr


def test_a_world_of_one():
    model = nn.Linear(2, 1)
    grads = model(sg.ones((2,)).trace()).sum().backward()
    distributed.broadcast_parameters(model)
    distributed.average_gradients(grads, model, weight=3)
    assert (distributed.rank(), distributed.world_size(), grads[model.bias].item()) == (0, 1, 1)
    assert "mpi4py.MPI" not in sys.modules
    with pytest.raises(ValueError, match="every rank's weight is 0"):
        distributed.average_gradients(grads, model, weight=0)
    with pytest.raises(sg.CompileError, match="Return the gradients"):
        sg.compile(lambda: distributed.average_gradients(grads, model))()


def test_the_gpt_example_trains_alike_on_two_ranks(tmp_path):
    (tmp_path / "text.txt").write_text("to be, or not to be, that is the question. " * 30)
    losses = []
    for ranks in (1, 2):
        options = "--steps", 6, "--checkpoint", f"{ranks}.safetensors"
        result = launched(ranks, EXAMPLES / "07_gpt.py", "text.txt", *options, cwd=tmp_path)
        assert result.stdout.count("validation loss") == 1, result.stderr
        losses.append(figure(result.stdout, "validation loss"))
    assert losses[0] == pytest.approx(losses[1], abs=2e-4)

"""What a launcher, such as `mpiexec` or `srun`, has told this process through its environment."""

import os

# Where launchers put the number of ranks: MPICH and its kin, Open MPI, and Slurm's srun.
_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_IDENTITY = *_SIZES, "PMI_RANK", "PMI_FD", "PMIX_NAMESPACE", "PMIX_RANK", "SLURM_STEP_ID"

# A rank's children inherit those variables. This one says which process they were meant for.
_CLAIM = "SHAPEGRAD_RANK_PROCESS"
_IMPORTER = os.getpid()


def size() -> int:
    """How many ranks were launched, or 1 if the launcher does not say."""
    return int(next(filter(str.isdecimal, (os.environ.get(x, "") for x in _SIZES)), 1))


def may_have_other_ranks() -> bool:
    if size() > 1 or "PMIX_RANK" not in os.environ:
        return size() > 1
    # PMIx gives no size. Slurm's is that of this launch, unless another launcher runs in its step.
    is_slurms = os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm")
    return not any(x in os.environ for x in (_SIZES if is_slurms else _SIZES[:-1]))


def is_child() -> bool:
    """Whether the process was forked, or was started by a rank and not by the launcher."""
    process, _, identity = os.environ.get(_CLAIM, "").partition(" ")
    return os.getpid() != _IMPORTER or (identity == _identity() and process != str(os.getpid()))


def _identity() -> str:
    """Identifies this launch. A job that a child process launches has another identity."""
    return ",".join(os.environ.get(name, "") for name in _IDENTITY)


if may_have_other_ranks() and not is_child():
    os.environ[_CLAIM] = f"{os.getpid()} {_identity()}"

"""The thread pool among threads, forks and signals, and what is decided at import."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._backends import cpu
from shapegrad._homes import HOMES

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's /proc or affinity")


def python(source, **variables):
    environment = {
        k: v for k, v in os.environ.items() if k not in ("OMP_NUM_THREADS", "SHAPEGRAD_ISA")
    }
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )


def train(seed):
    sg.seed(seed)
    model = nn.Sequential(nn.Linear(300, 257), nn.GELU(), nn.Linear(257, 211))
    opt = optim.AdamW(model)
    for _ in range(8):
        x, y = sg.randn((301, 300)), sg.randint(0, 211, (301,))
        logits = model(x.trace())
        opt.step((nn.cross_entropy(logits, y) + logits.mean()).backward(wrt=model))
    return [parameter.numpy().tobytes() for parameter in model.parameters()]


def test_results_do_not_depend_on_the_number_of_threads(threads):
    results = []
    for count in (1, 2, 5, 2):
        threads(count)
        results.append(train(0))
    assert all(result == results[0] for result in results)


def test_python_threads_train_as_when_alone(threads):
    threads(3)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(4))) == [train(seed) for seed in range(4)]


@linux_only
def test_a_forked_child_computes_on_threads_of_its_own():
    result = python("""
        import os, shapegrad as sg
        sg.set_num_threads(3)
        x = sg.ones((400, 400))
        x @ x
        if os.fork() == 0:
            print((x @ x).mean().item(), len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        os.wait()
        print((x @ x).mean().item())
    """)
    assert result.stdout.split() == ["400.0", "3", "400.0"]


@linux_only
def test_a_child_that_is_forked_while_a_thread_is_in_a_compiled_function_can_call_it():
    result = python("""
        import os, signal, threading, warnings, shapegrad as sg
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside a thread
        parent, inside, forked = os.getpid(), threading.Event(), threading.Event()

        @sg.compile
        def f(x):
            if os.getpid() == parent:
                inside.set()
                forked.wait()
            return x * 2

        thread = threading.Thread(target=f, args=[sg.ones(())])
        thread.start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            print(f(sg.ones(())).item(), flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """)
    assert result.stdout.split() == ["2.0"]


@linux_only
def test_idle_workers_sleep():
    result = python("""
        import os, pathlib, time, shapegrad as sg
        sg.set_num_threads(3)
        before = set(os.listdir("/proc/self/task"))
        x = sg.ones((400, 400))
        x @ x
        workers = set(os.listdir("/proc/self/task")) - before
        files = [pathlib.Path(f"/proc/self/task/{worker}/stat") for worker in workers]
        while any(file.read_text().split()[2] != "S" for file in files):
            time.sleep(0.01)
        print(len(workers))
    """)
    assert result.stdout.split() == ["2"]


def test_a_daemon_thread_in_a_kernel_does_not_spoil_the_exit():
    result = python("""
        import threading, time, shapegrad as sg
        x = sg.ones((256, 256))
        def work():
            while True:
                x @ x
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_ctrl_c_stops_training():
    source = """
        import shapegrad as sg
        x = sg.ones((500, 500))
        print(flush=True)
        while True:
            (x.trace() @ x).sum().backward()
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]


@linux_only
@pytest.mark.parametrize(
    ("variable", "expected"), [("", "1"), ("3", "3"), ("4,2", "4"), ("x", "1")]
)
def test_the_default_thread_count(variable, expected):
    source = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import shapegrad as sg
        print(sg.get_num_threads())
    """
    assert python(source, OMP_NUM_THREADS=variable).stdout.strip() == expected


INFO = "from shapegrad._cli import main; raise SystemExit(main(['info']))"


@pytest.mark.parametrize("name", cpu.native.supported_isas())
def test_an_instruction_set_can_be_forced(name):
    assert f"back end: native\ninstruction set: {name} " in python(INFO, SHAPEGRAD_ISA=name).stdout


def test_an_unknown_instruction_set_is_refused():
    result = python(INFO, SHAPEGRAD_ISA="sse9")
    assert result.returncode == 1
    assert result.stderr.startswith("shapegrad: SHAPEGRAD_ISA: this CPU cannot run 'sse9'")


def test_without_the_extension_cpu_works_and_warns_once():
    result = python(f"""
        import sys
        sys.modules["_shapegrad_native"] = None
        import shapegrad as sg
        x = sg.ones((2, 2))
        print((x.trace() @ x).tanh().sum().backward()[x].device)
        {INFO}
    """)
    assert result.stderr.count("is on the slow path") == 1
    assert "Cpu()" in result.stdout
    assert "slow path" in result.stdout


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import shapegrad.mypy", ["numpy", "_shapegrad_native"]),
        ("from shapegrad import *", ["mypy"]),
        ("import shapegrad.nn", ["mypy"]),
        ("from shapegrad.optim import SGD", ["mypy"]),
        (
            "from shapegrad import Tensor, nn, optim; nn.Linear(2, 2)",
            [f"shapegrad.{x}" for x in ("fft", "linalg", "distributions", "nn._convolution")],
        ),
    ],
)
def test_imports_stay_apart(statement, absent):
    result = python(f"import sys\n{statement}\nprint([m for m in {absent} if m in sys.modules])")
    assert result.stdout.strip() == "[]", result.stderr


@linux_only
def test_a_small_tensor_keeps_no_huge_one_in_memory():
    result = python("""
        import resource, shapegrad as sg
        huge, small = sg.ones((150_000_000,)), sg.ones((10_000,))
        del huge
        print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
    """)
    assert int(result.stdout) < 200e6


@linux_only
def test_idle_memory_is_given_back_before_a_memory_error():
    source = """
        import resource, numpy as np, shapegrad as sg

        def allow(megabytes):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 10**6, hard))

        def ones(megabytes, device=None):
            return sg.ones((megabytes * 250_000,), device=device)

        def attempt(allocate):
            try:
                allocate()
            except MemoryError:
                return "refused"
            return "done"

        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        long = ones(1).broadcast_to((20, 250_000)).flatten()
        for allocate in (
            lambda: ones(80),
            lambda: ones(80, sg.Reference()),
            lambda: np.empty(80 * 10**6, np.uint8),
            lambda: long.topk(1),  # which takes 80 MB of scratch memory
        ):
            resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
            ones(140)
            allow(10)
            print(attempt(allocate))
        allow(250)
        ones(140)
        print(attempt(lambda: bytes(200 * 10**6)), attempt(lambda: ones(1000)))
    """
    result = python(source, OMP_NUM_THREADS="1")
    assert result.stdout.split() == ["done"] * 5 + ["refused"], result.stderr


@pytest.mark.slow
def test_any_public_name_can_be_the_first_that_is_used():
    for package, homes in HOMES.items():
        for name in {home: name for name, home in homes.items()}.values():
            result = python(f"import {package} as p, shapegrad as sg; p.{name}; sg.ones(2).sum()")
            assert result.returncode == 0, result.stderr


def test_a_name_that_is_first_used_in_a_capture_does_not_prevent_replays():
    result = python(
        """
        import warnings
        import shapegrad as sg
        warnings.simplefilter("error")
        f = sg.compile(lambda x: sg.nn.dropout(sg.linalg.inv(sg.fft.fftshift(x)), 0.0))
        for _ in range(3):
            f(sg.eye(2))
        print(f.captures)
        """
    )
    assert result.stdout.strip() == "1", result.stderr

import gc

import pytest
import strict_cupy
from checkers import Checkers
from hypothesis import settings
from mypy_caches import MypyCaches

import shapegrad as sg
from shapegrad._backends import cpu

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    sg.seed(0)


IS_GPU_FAKED = strict_cupy.install_unless_there_is_a_gpu()


def pytest_addoption(parser):
    parser.addoption("--device", help="run only the tests that take a device, on this one")


def pytest_report_header():
    return f"Cuda: {'a test double, with no GPU' if IS_GPU_FAKED else 'CuPy, on a GPU'}"


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("device")
        names = [chosen] if chosen else ["cpu", "reference"]
        metafunc.parametrize("device", [*map(sg.device, names)], ids=names)


# Workers take whole files, in order. If one of these came last, the other workers would idle.
LONG_FILES = "test_operations.py", "test_transform_rules.py"


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name not in LONG_FILES)
    if config.getoption("device"):
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """Or each full collection would walk thousands of tests, and all that earlier files loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=cpu.native.supported_isas(), scope="module")
def isa(request):
    """Runs the test on each instruction set that this machine has."""
    before = cpu.native.active_isa()
    cpu.native.use_isa(request.param)
    yield request.param
    cpu.native.use_isa(before)


@pytest.fixture
def every_way(device):
    """`every_way(f, *arrays)` yields what `f` gives for them on the device, as a list of arrays.
    On `Cpu` it does so on each instruction set, and then compiled, where its kernels are fused."""
    before = cpu.native.active_isa()

    def results(f, *arrays):
        inputs = [sg.tensor(x, device=device) for x in arrays]
        ways = [(before, f)]
        if isinstance(device, sg.Cpu):
            ways = [*((name, f) for name in cpu.native.supported_isas()), (before, sg.compile(f))]
        for name, run in ways:
            cpu.native.use_isa(name)
            yield [x.detach().numpy() for x in run(*inputs)]

    yield results
    cpu.native.use_isa(before)


@pytest.fixture
def bf16_products():
    """On the baseline instruction set, which every machine has, products round in software."""
    cpu.native.emulate_bf16(cpu.native.active_isa() == "baseline")
    yield cpu.native.has_bf16()
    cpu.native.emulate_bf16(False)


@pytest.fixture
def threads():
    """Sets the number of threads for one test."""
    before = sg.get_num_threads()
    yield sg.set_num_threads
    sg.set_num_threads(before)


@pytest.fixture(scope="session")
def mypy_caches(tmp_path_factory, pytestconfig):
    return MypyCaches(tmp_path_factory, is_worker=hasattr(pytestconfig, "workerinput"))


@pytest.fixture(scope="session")
def checkers(tmp_path_factory, mypy_caches):
    return Checkers(tmp_path_factory, mypy_caches)

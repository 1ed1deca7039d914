import pytest
from checkers import Checkers
from hypothesis import settings

import shapegrad as sg
from shapegrad._backends import cpu

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    sg.seed(0)


@pytest.fixture(params=[sg.Cpu(), sg.Reference()], ids=["cpu", "reference"])
def device(request):
    return request.param


@pytest.fixture(params=cpu.native.supported_isas(), scope="module")
def isa(request):
    """Runs the test on each instruction set that this machine has."""
    before = cpu.native.active_isa()
    cpu.native.use_isa(request.param)
    yield request.param
    cpu.native.use_isa(before)


@pytest.fixture
def threads():
    """Sets the number of threads for one test."""
    before = sg.get_num_threads()
    yield sg.set_num_threads
    sg.set_num_threads(before)


@pytest.fixture(scope="session")
def checkers(tmp_path_factory):
    return Checkers(tmp_path_factory)

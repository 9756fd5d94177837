import pytest

from support.cuda import Kernels, cuda_library
from support.wheels import make_wheel


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """A library that passes the audit for 12.1."""
    return cuda_library(tmp_path_factory.mktemp("kernels") / "kernels.so", Kernels("sm_121a"))


@pytest.fixture
def dependency(tmp_path):
    return make_wheel(tmp_path / "others", {"leaf.py": ""}, name="leaf", tag="py3-none-any")

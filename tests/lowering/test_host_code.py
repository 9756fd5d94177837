import pytest

from archwright.binary.ptx_reader import ptx_kernels
from archwright.core.errors import ArchwrightError
from archwright.lowering.host_code import counterparts, with_host_names
from archwright.lowering.modules import modules_of
from support.cuda import Kernels, cuda_library

PRIVATE = (
    "namespace fp4 {{ namespace {{ __global__ void hidden({} x) {{}} }} void* p = (void*)hidden; }}"
)


def modules(path, *kernels):
    return modules_of(path.name, cuda_library(path, *kernels), (12, 1))


@pytest.fixture
def ours(tmp_path):
    return modules(tmp_path / "ours.so", Kernels("compute_80", source=PRIVATE.format("int")))


def test_a_private_kernel_takes_the_name_that_the_host_code_knows(ours, tmp_path):
    same = Kernels("sm_120", source=PRIVATE.format("int"))
    host = modules(tmp_path / "host.so", Kernels("sm_90a"), Kernels("sm_121a"), same)
    pairs = counterparts(ours, host)
    assert (pairs[ours[0]].number, host[1].kernels != ours[0].kernels) == (3, True)
    renamed = with_host_names(pairs, ours[0], ours[0].machine_code())
    assert tuple(ptx_kernels(renamed)) == host[1].kernels


def test_cubs_scope_for_one_gpu_takes_the_name_of_that_for_another(tmp_path):
    source = "#include <cub/util_device.cuh>\nvoid* p = (void*)cub::detail::EmptyKernel<void>;"
    ours, host = (
        modules(tmp_path / f"{code}.so", Kernels(code, source=source))
        for code in ("compute_80", "sm_120")
    )
    renamed = with_host_names(counterparts(ours, host), ours[0], ours[0].machine_code())
    assert tuple(ptx_kernels(renamed)) == host[0].kernels != ours[0].kernels


def test_a_module_that_the_host_code_lacks_is_named(ours, tmp_path):
    with pytest.raises(ArchwrightError, match=r"launches no kernel of ours\.so, module 1"):
        counterparts(ours, modules(tmp_path / "host.so", Kernels("sm_121a")))


def test_other_parameters_under_one_name_are_refused(tmp_path):
    source = "struct Sizes {{ int each[{}]; }}; __global__ void tile(Sizes sizes) {{}}"
    two, three = (
        modules(tmp_path / f"{n}.so", Kernels("sm_120", source=source.format(n))) for n in (2, 3)
    )
    with pytest.raises(ArchwrightError, match=r"other parameters than 2\.so, module 1 .*tile"):
        counterparts(two, three)

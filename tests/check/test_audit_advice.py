"""Whether the audit's advice fits the audited release."""

import re

import pytest
import tomli

from archwright.check.audit import kernels
from archwright.core.machine import host_cpu
from archwright.core.models import validate
from archwright.core.resources import data_folder
from archwright.recipe.catalog import releases
from support.auditing import audited, engine_wheel, finding
from support.cuda import Kernels

REFUSED = {"marlin": "compute_80", "marlin-moe": "compute_80"}


def refused(tmp_path, gpu="rtx5090", **options):
    return audited(engine_wheel(tmp_path, codes=REFUSED, **options), gpu, 575)


@pytest.mark.parametrize(
    ("version", "gpu", "command"),
    [
        (releases()[0], "gb10", "--arch 12.1"),
        ("0.33.0", "gb10", "--arch 12.1 --engine 0.33.0"),
        ("0.36.1.dev4+g1234", "gb10", "--arch 12.1 --source CHECKOUT"),
        ("0.9.1", "gb10", None),
        ("0.35.0", "RTX 4090", None),
    ],
)
def test_the_suggested_build_is_of_the_same_release(tmp_path, version, gpu, command):
    fix = finding(refused(tmp_path, gpu, version=version), "ptx-refused").fix
    found = re.findall(r"`archwright build (.*?)`", fix.replace(f" --cpu {host_cpu()}", ""))
    assert found == ([command] if command else [])
    assert ("--cpu x86_64" in fix) is (gpu == "gb10" and host_cpu() == "x86_64")


@pytest.mark.parametrize("code", ["ptx-refused", "compiled-at-first-use"])
def test_a_rehearsal_of_the_same_wheel_is_offered(tmp_path, code):
    fix = finding(refused(tmp_path, version="0.33.0"), code).fix
    assert "`archwright rehearse MODEL --gpu rtx5090 --driver 575 --wheel " in fix


def test_the_error_counts_the_modules_that_the_header_does(tmp_path):
    report = refused(tmp_path, extra=[Kernels("compute_80", "machete::gemm")])
    assert report.modules["refused"] == 3
    message = finding(report, "ptx-refused").message
    assert "refuses 3 modules" in message
    assert "and 1 that vLLM does not launch there" in message


def test_an_older_description_with_rows_of_models_still_opens():
    text = (data_folder("recipes") / "0.35.0/kernels.toml").read_text()
    text += (
        '[models.int8]\nname = "INT8"\nuses = [{ work = "layers", avoid = "--x", gpus = ["9.0"] }]'
    )
    (use,) = validate(kernels.Kernels, tomli.loads(text), "old").models["int8"].uses
    assert (use.family, use.holds_on((9, 0))) == (None, True)

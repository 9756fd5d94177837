"""`archwright audit`: its targets, options, output and refusals."""

import json
import os
import platform
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from archwright.binary.fatbin import read_modules
from archwright.core.files import sha256_file
from archwright.store import evidence
from support.auditing import FA2, audited, codes, engine_wheel, finding
from support.cuda import Kernels, cuda_home, cuda_library, host_library
from support.gpus import plug_in
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("empty_cache")

SPARK = ["--gpu", "gb10", "--cpu", platform.machine()]
CALLS_TORCH = "namespace c10 { void check(int); } void op() { c10::check(1); }"


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return engine_wheel(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def ptx_only(tmp_path_factory):
    return engine_wheel(tmp_path_factory.mktemp("ptx"), fa2="compute_80")


def install(environment, *wheels):
    site = environment / "lib/python3.12/site-packages"
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    return site


def test_json_of_a_failure(archwright, ptx_only):
    outcome = archwright("audit", ptx_only, "--arch", "sm_120", "--driver", "575.57.08", "--json")
    result = outcome.json
    assert (outcome.status, result["ok"]) == (1, False)
    assert result["modules"] == {"native": 15, "jit": 0, "refused": 1, "absent": 0}
    assert all(set(each) == {"code", "severity", "message", "fix"} for each in result["findings"])
    assert "--arch 12.0`" in result["findings"][0]["fix"]
    assert sum(row["modules"]["native"] for row in result["families"]) == 15
    assert evidence.proofs_of(sha256_file(ptx_only)) == ()


def test_tables_of_a_failure(archwright, ptx_only):
    lines = archwright("audit", ptx_only, "--arch", "12.0", "--driver", "575").stdout.splitlines()
    assert any(line.startswith("FlashAttention 2") and "REFUSED" in line for line in lines)
    assert any("`archwright rehearse MODEL`" in line for line in lines)
    assert lines[-1] == "Audit failed: 2 errors."


def test_a_pass_is_recorded_with_the_driver_that_was_assumed(archwright, native):
    outcome = archwright("audit", native, "--gpu", " RTX 5090 ")
    assert outcome.status == 0
    assert "driver 580 (assumed" in outcome.stdout
    (proof,) = evidence.proofs_of(sha256_file(native))
    assert (proof.stage, proof.on) == ("audited", "GeForce RTX 50 series, driver 580")


def test_the_machines_own_gpu_and_driver_are_the_default(archwright, native, monkeypatch):
    plug_in(monkeypatch)
    outcome = archwright("audit", native)
    assert (outcome.status, "--gpu gb10" in outcome.stderr) == (2, True)
    plug_in(monkeypatch, "0, NVIDIA GB10, 12.1, 590.44, [N/A]")
    result = archwright("audit", native, "--json").json
    assert (result["ok"], result["gpu"]["id"], result["driver"]["branch"]) == (True, "gb10", 590)


def test_none_of_the_targets_code_runs(archwright, tmp_path):
    mark = tmp_path / "ran"
    source = f"""
        extern "C" int creat(const char*, unsigned);
        __attribute__((constructor)) void start() {{ creat("{mark}", 0600); }}
    """
    python = f"open({str(mark)!r}, 'w')"
    members = {"demo/a.so": host_library(tmp_path / "a.so", source), "demo/__init__.py": python}
    wheel = make_wheel(tmp_path, {**members, "demo.pth": f"import os; {python}"})
    install(tmp_path / "env", wheel)
    for target in (wheel, tmp_path / "env", tmp_path / "a.so"):
        assert archwright("audit", target, *SPARK).status == 0
    assert not mark.exists()


def test_an_environment(native, tmp_path):
    torch = cuda_library(tmp_path / "libtorch_cpu.so", Kernels("sm_120f"))
    stale = host_library(tmp_path / "stale.so", CALLS_TORCH, needs=[torch])
    site = install(
        tmp_path / "env",
        native,
        make_wheel(tmp_path, {"torch/lib/libtorch_cpu.so": torch}, name="torch"),
        make_wheel(tmp_path, {"flash/stale.so": stale, "flash/cut.so": b"\x7fELF"}, name="flash"),
    )
    (site / "torch/lib/libalias.so").symlink_to("libtorch_cpu.so")
    report = audited(tmp_path / "env")
    assert (report.ok, report.subject, report.modules["native"]) == (True, "vllm 0.35.0", 17)
    assert codes(report) == ["missing-library", "torch-abi"]
    assert "flash/cut.so" in finding(report, "unreadable-library").message
    assert codes(audited(site, libraries=[cuda_home() / "lib"])) == ["torch-abi"]
    assert codes(audited(site / "flash/stale.so"), "error") == ["torch-abi"]
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "env/bin/python3").touch()
    assert audited(tmp_path / "env/bin/python3").findings == report.findings


def test_an_editable_install_is_followed_to_its_checkout(native, tmp_path):
    site = install(tmp_path / "env", native)
    checkout = tmp_path / "my checkout"
    checkout.mkdir()
    (site / "vllm").rename(checkout / "vllm")
    link = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    (site / "vllm-0.35.0.dist-info/direct_url.json").write_text(json.dumps(link))
    report = audited(tmp_path / "env")
    assert (report.ok, report.modules["native"]) == (True, 16)
    assert FA2 in [row.path for row in report.libraries]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put wheels on an index on this machine, which is the only one in use."""
    root = tmp_path / "index"
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)
    )
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("ARCHWRIGHT_INDEX", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def add(wheel):
        folder = root / wheel.name.partition("-")[0]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / wheel.name).write_bytes(wheel.read_bytes())
        with (folder / "index.html").open("a") as page:
            page.write(f'<a href="{wheel.name}#sha256={sha256_file(wheel)}">{wheel.name}</a>')

    yield add
    server.shutdown()
    server.server_close()


def test_a_requirement_is_downloaded_for_the_gpus_cpu(archwright, publish, tmp_path):
    for cpu in ("aarch64", "x86_64"):
        members = {f"demo/{cpu}.so": host_library(tmp_path / "a.so")}
        publish(make_wheel(tmp_path, members, tag=f"cp38-abi3-manylinux_2_28_{cpu}"))
    for gpu, cpu in (("gb10", "aarch64"), ("b200", "x86_64")):
        result = archwright("audit", "demo==1.0", "--gpu", gpu, "--json").json
        assert result["libraries"][0]["path"] == f"demo/{cpu}.so"
    outcome = archwright("audit", "demo==2.0", *SPARK)
    assert (outcome.status, "newest releases: 1.0" in outcome.stderr) == (2, True)


def test_the_targets_torch_is_fetched_on_request(archwright, publish, tmp_path):
    torch = host_library(tmp_path / "libtorch_cpu.so")
    publish(make_wheel(tmp_path, {"torch/lib/libtorch_cpu.so": torch}, name="torch", version="2.9"))
    extension = host_library(tmp_path / "ext.so", CALLS_TORCH, needs=[torch])
    wheel = make_wheel(tmp_path, {"demo/ext.so": extension}, requires=["torch==2.9"])
    assert archwright("audit", wheel, *SPARK).status == 0
    outcome = archwright("audit", wheel, *SPARK, "--fetch-torch", "--json")
    assert (outcome.status, outcome.json["findings"][0]["code"]) == (1, "torch-abi")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpu", "gb11"], "unknown GPU"),
        (["--gpu", "gb10", "--arch", "9.0"], "does not run on"),
        (["--gpu", "gb10", "--driver", "13.0"], "not a driver version"),
        (["--gpu", "gb10", "--glibc", "new"], "not a glibc version"),
        (["--gpu", "gb10", "--fetch-torch"], "which torch"),
    ],
)
def test_wrong_calls(archwright, native, options, words):
    outcome = archwright("audit", native, *options, "--json")
    assert outcome.status == 2
    assert words in outcome.json["error"]


def test_unusable_targets(archwright, native, tmp_path):
    whole = native.read_bytes()
    library = cuda_library(tmp_path / "_moe_C.abi3.so", Kernels("sm_120f"))
    data = library.read_bytes()
    payload = read_modules(library)[0].images[0]
    start = payload.offset + payload.header_size
    contents = {
        "cut.whl": whole[: len(whole) // 2],
        "flipped.whl": whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:],
        "cut.so": data[:5000],
        "_moe_C.abi3.so": data[:start] + b"junk" + data[start + 4 :],
        "notes.txt": b"hello",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    expected = {
        "cut.whl": "truncated",
        "flipped.whl": "corrupt",
        "cut.so": "truncated",
        "_moe_C.abi3.so": "cannot be decompressed",
        "notes.txt": "neither a wheel nor",
        "empty": "no shared library",
        "pipe": "not a regular file",
        "absent.whl": "does not exist",
        make_wheel(tmp_path, {"../up.so": data}, name="a").name: "escapes",
        make_wheel(tmp_path, {"b/lfs.so": "version 1"}, name="b").name: "not an ELF file",
        make_wheel(tmp_path, {"c/cut.so": data[:5000]}, name="c").name: "c/cut.so: ",
    }
    for name, words in expected.items():
        outcome = archwright("audit", tmp_path / name, *SPARK)
        assert (outcome.status, outcome.stdout) == (2, ""), name
        assert words in outcome.stderr, name


def test_names_in_the_target_cannot_steer_the_terminal(archwright, tmp_path):
    library = cuda_library(tmp_path / "[bold]\x1b]0;title\x07.so", Kernels("sm_90a"))
    outcome = archwright("audit", library, *SPARK)
    assert "[bold]\\x1b]0;title" in outcome.stdout
    assert "\x1b" not in outcome.stdout

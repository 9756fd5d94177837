"""How `serve` gets an environment, and a better one when a model needs it."""

import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from archwright.environment import create
from archwright.environment.find import find_runtime
from archwright.environment.warm_archive import archive_name, write_warm
from archwright.wheels.official import describe_wheel
from support.loopback import serving
from support.runtimes import NEWEST
from support.verdicts import IN_EXPERTS, REFUSED, judge_with, result

RELEASE = ("--engine", "0.99.0")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _passes(monkeypatch):
    judge_with(monkeypatch, lambda _: result("runs"))


@pytest.fixture
def ways(started, official_wheel, locked_set, tmp_path, monkeypatch):
    """The release 0.99.0 is the default. The list gets the name of each way that is taken."""
    taken, built = [], locked_set.wheel(tmp_path / "built", engine="0.99.0", revision=99)
    retargeted = locked_set.wheel(tmp_path / "built", engine="0.99.0", label="retarget")

    def make(way, wheel):
        taken.append(way)
        Path("wheels").mkdir(exist_ok=True)
        copy = Path(shutil.copy(wheel, "wheels"))
        return SimpleNamespace(wheel=copy, path=copy)

    monkeypatch.setattr("archwright.recipe.catalog.releases", lambda: ["0.99.0", NEWEST])
    monkeypatch.setattr(
        "archwright.serve.ways.retarget_wheel", lambda *_: make("retarget", retargeted)
    )
    monkeypatch.setattr("archwright.serve.ways.build_wheel", lambda *_: make("build", built))
    return taken


def needing(monkeypatch, text, model="m", **failure):
    """The model fails on every wheel whose version lacks `text`."""

    def judge(case):
        if text in case.engine.version or Path(case.model.name).name != model:
            return result("runs")
        return result("fails", **failure or {"kernels": [REFUSED]})

    return judge_with(monkeypatch, judge)


def test_it_shows_the_plan_and_asks(archwright, started, wheel, tmp_path, monkeypatch):
    for stdin in [io.StringIO("y\n"), Terminal("n\n"), None]:
        monkeypatch.setattr("sys.stdin", stdin)
        refused = archwright("serve", "./m")
        assert (refused.status, "Pass --yes" in refused.stderr) == (2, True)
        assert f"Use wheels/{wheel.name}" in refused.stderr
        assert "to download" in refused.stderr
    dry = archwright("serve", "./m", "--dry-run")
    assert (dry.status, f"{tmp_path}/vllm-env/bin/vllm serve ./m --gpu" in dry.stdout) == (0, True)
    assert (started, (tmp_path / "vllm-env").exists()) == ([], False)

    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    assert archwright("serve", "./m").status == 0
    assert started[0].words[:3] == (f"{tmp_path}/vllm-env/bin/vllm", "serve", "./m")
    monkeypatch.chdir("/")
    assert "no environment" not in archwright("serve", tmp_path / "m").stderr
    assert started[1].words[0] == started[0].words[0]


def test_an_interrupted_set_up_goes_on(archwright, started, locked_set, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    locked_set.wheel(tmp_path / "wheels", arch="12.0f")
    with monkeypatch.context() as patch:
        patch.setattr(create, "write_startup", interrupt)
        assert archwright("serve", "./m", "--yes").status == 130
    assert archwright("serve", "./m", "--yes").status == 0
    assert "--gpu-memory-utilization" in started[0].words


def test_a_folder_with_other_files_is_refused_at_once(archwright, started, wheel):
    refused = archwright("serve", "./m", "--yes", "--venv", wheel.parent)
    assert (refused.status, "is not empty" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("needed", "taken"), [("", []), ("retarget", ["retarget"]), (".99", ["retarget", "build"])]
)
def test_the_cheapest_way_that_passes_is_taken(archwright, ways, monkeypatch, needed, taken):
    cases = needing(monkeypatch, needed.replace(".99", "a.99"))
    assert archwright("serve", "./m", "--yes").status == 0
    # A wheel is passed over only once the model has failed without our batch size too.
    assert (ways, len(cases)) == (taken, 2 * len(taken) + 1)
    assert needed in find_runtime().record().version
    assert len(list(Path("wheels").glob("*.cdx.json"))) == len(taken)


def test_an_index_comes_first_and_a_wrong_one_is_an_error(
    archwright, ways, locked_set, tmp_path, monkeypatch
):
    published = locked_set.wheel(tmp_path / "published", engine="0.99.0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as index:
        wrong = archwright("serve", "./m", "--yes", "--index", index.url)
        assert (wrong.status, "there is no wheel index at" in wrong.stderr) == (2, True)
        assert "not an http" in archwright("serve", "./m", "--yes", "--index", "wheels").stderr
        index.bodies["/index.json"] = b"{}"
        empty = archwright("serve", "./m", "--yes", "--index", index.url, "--venv", "first")
        assert (empty.status, "has no wheel of vllm" in empty.stderr) == (0, True)
        index.add(published.name, published.read_bytes())
        index.bodies["/sm121a/simple/vllm/"] = index.bodies.pop("/simple/vllm/")
        assert archwright("serve", "./m", "--yes", "--index", index.url, "--venv", "b").status == 0
    assert find_runtime(Path("b")).record().wheel == published.name


def test_what_no_wheel_would_cure_stops_before_any_compile(archwright, ways, hub, monkeypatch):
    assert archwright("serve", "a/misspelt", "--yes").status == 2
    assert "downloads are off" in archwright("serve", "a/b", "--yes", "--offline").stderr
    needing(monkeypatch, "never", failed_while="configuring", error="needs trust_remote_code")
    refused = archwright("serve", "./m", "--yes")
    assert (refused.status, "trust_remote_code" in refused.stderr) == (1, True)
    needing(monkeypatch, "never", checkpoint_fault=True, error="it lacks a tensor")
    assert "it lacks a tensor" in archwright("serve", "./m", "--yes", "--fresh").stderr
    judge_with(monkeypatch, lambda _: result("does-not-fit"))
    assert "does not fit" in archwright("serve", "./m", "--yes", "--fresh").stderr
    assert (ways, Path("vllm-env").exists()) == ([], False)


def test_a_fault_that_a_setting_cures_is_no_reason_to_build(archwright, ways, started, monkeypatch):
    def judge(case):
        return (
            result("runs") if "marlin" in case.arguments else result("fails", failed_in=IN_EXPERTS)
        )

    judge_with(monkeypatch, judge)
    assert archwright("serve", "./m", "--yes").status == 0
    assert (ways, "marlin" in started[0].words) == ([], True)


def test_a_second_model_is_offered_a_better_wheel_beside_the_first(
    archwright, ways, started, tmp_path, monkeypatch
):
    shutil.copytree("m", "n")
    needing(monkeypatch, "a.99", model="n")
    assert archwright("serve", "./m", "--yes").status == 0
    first = find_runtime()
    offered = archwright("serve", "./n")
    assert (offered.status, "Pass --yes to do that" in offered.stderr, ways) == (1, True, [])
    assert archwright("serve", "./n", "--yes", "--venv", first.folder).status == 1

    assert archwright("serve", "./n", "--yes").status == 0
    second = find_runtime()
    assert second.folder == tmp_path / "vllm-env-0.99.0+cu130.sm121a.99"
    assert archwright("environments", "--use", "vllm-env").status == 0
    for model, runtime in (("./m", first), ("./n", second)):
        assert archwright("serve", model).status == 0
        assert started[-1].words[0] == str(runtime.bin / "vllm")


def test_a_failed_upgrade_leaves_the_old_environment_the_default(
    archwright, ways, wheel, monkeypatch
):
    assert archwright("serve", "./m", "--yes", "--engine", f"vllm=={NEWEST}").status == 0
    needing(monkeypatch, NEWEST)
    assert archwright("serve", "./m", "--yes", *RELEASE).status == 1
    assert find_runtime().record().wheel == wheel.name

    judge_with(monkeypatch, lambda _: result("runs"))
    assert archwright("serve", "./m", "--yes", "--fresh", "--wheel", "vllm==0.99.0").status == 0
    assert find_runtime().record().version == "0.99.0"


def test_the_set_up_takes_the_archive_that_warm_wrote_here(archwright, started, wheel):
    manifest = describe_wheel(wheel)
    write_warm(Path(archive_name(manifest)), manifest, {"flashinfer/a/a.so": wheel}, (), None)
    assert archwright("serve", "./m", "--yes").status == 0
    assert list(find_runtime().warmed) == ["a"]

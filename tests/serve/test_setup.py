import io
from types import SimpleNamespace

from archwright.environment import create
from archwright.environment.layout import Runtime
from archwright.serve import setup
from support.loopback import serving
from support.runtimes import SPARK


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_it_shows_the_plan_and_asks(archwright, started, wheel, tmp_path, monkeypatch):
    for stdin, flags in [(io.StringIO("y\n"), []), (Terminal("n\n"), []), (None, ["--dry-run"])]:
        monkeypatch.setattr("sys.stdin", stdin)
        refused = archwright("serve", "./m", *flags)
        assert (refused.status, "Pass --yes" in refused.stderr) == (2, True)
        assert f"Use wheels/{wheel.name}" in refused.stderr
        assert "to download" in refused.stderr
    assert (started, (tmp_path / "vllm-env").exists()) == ([], False)

    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    assert archwright("serve", "./m").status == 0
    assert started[0][:3] == [f"{tmp_path}/vllm-env/bin/vllm", "serve", "./m"]
    assert "no environment" not in archwright("serve", "./m").stderr


def test_an_interrupted_set_up_goes_on(archwright, started, locked_set, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    locked_set.wheel(tmp_path / "wheels", arch="12.0f")
    with monkeypatch.context() as patch:
        patch.setattr(create, "write_startup", interrupt)
        assert archwright("serve", "./m", "--yes").status == 130
    assert archwright("serve", "./m", "--yes").status == 0
    assert "--gpu-memory-utilization" in started[0]


def test_a_folder_with_other_files_is_refused_at_once(archwright, started, wheel):
    refused = archwright("serve", "./m", "--yes", "--venv", wheel.parent)
    assert (refused.status, "is not empty" in refused.stderr) == (2, True)


def test_the_order_of_the_ways(started, official_wheel, locked_set, tmp_path, monkeypatch):
    built = locked_set.wheel(tmp_path / "built", engine="0.99.0", revision=99)
    published = locked_set.wheel(tmp_path / "published", engine="0.99.0")
    monkeypatch.setattr(setup, "releases", lambda: ["0.99.0"])
    monkeypatch.setattr(setup, "build_wheel", lambda *_: SimpleNamespace(wheel=built))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def installed(name, index, official_passes):
        setup.set_up(setup.plan_setup(SPARK, tmp_path / name, index, lambda _: official_passes))
        return Runtime(tmp_path / name).record().wheel

    with serving() as index:
        assert installed("a", index.url, official_passes=True) == official_wheel.name
        assert installed("b", None, official_passes=False) == built.name
        index.add(published.name, published.read_bytes())
        index.bodies["/sm121a/simple/vllm/"] = index.bodies.pop("/simple/vllm/")
        assert installed("c", index.url, official_passes=True) == published.name

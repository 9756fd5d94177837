import base64
import signal
import subprocess
import sys
import time

import pytest
from packaging.requirements import Requirement

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.recipe.resolving import resolve_conda, resolve_wheels
from archwright.store import downloads
from archwright.store import index as indexes
from archwright.store.index import Platform
from programs import need
from support.loopback import forget_settings, serving

FILE = "demo-1.0-py3-none-any.whl"
PATH = f"/files/{FILE}"
CONTENT = b"the pinned bytes"


@pytest.fixture
def index(empty_cache, tmp_path, monkeypatch):
    forget_settings(monkeypatch, tmp_path)
    monkeypatch.setattr("archwright.store.network._PAUSES", (0,) * 4)
    with serving() as server:
        monkeypatch.setenv("ARCHWRIGHT_INDEX", f"{server.url}/simple")
        yield server


@pytest.fixture
def pin(index):
    return index.add(FILE, CONTENT)


def failure(pin):
    with pytest.raises(ArchwrightError) as caught:
        downloads.fetch(pin)
    return f"{caught.value.message}\n{caught.value.fix}"


def test_a_file_is_downloaded_once(index, pin):
    other = index.add("other-2.tar.gz", b"other")
    paths = downloads.fetch_all([pin, other, pin])
    assert [path.read_bytes() for path in paths] == [CONTENT, b"other", CONTENT]
    assert downloads.fetch(pin) == paths[0]
    assert index.requests.count(PATH) == 1


@pytest.mark.parametrize("served", [b"the changed byte", CONTENT * 200_000], ids=["same", "long"])
def test_a_wrong_hash_keeps_nothing(index, pin, empty_cache, served):
    index.bodies[PATH] = served
    assert f"is pinned to {pin.sha256}" in failure(pin)
    assert not [path for path in (empty_cache / "downloads").rglob("*") if path.is_file()]


def test_a_damaged_copy_is_downloaded_again(pin):
    downloads.fetch(pin).write_bytes(b"damaged")
    assert downloads.fetch(pin).read_bytes() == CONTENT


def test_passing_faults_are_retried_and_lasting_ones_named(index, pin):
    index.faults[PATH] = [404]
    assert "404" in failure(pin)
    index.faults[PATH] = ["cut"] * 3
    assert f"cannot download {FILE}" in failure(pin)
    index.faults[PATH] = [503, "cut"]
    assert downloads.fetch(pin).read_bytes() == CONTENT


def test_a_cut_download_goes_on_from_where_it_was(index):
    content = bytes(range(251)) * 40_000
    index.resumes, index.faults[PATH] = True, ["cut"] * 5
    assert downloads.fetch(index.add(FILE, content)).read_bytes() == content


@pytest.mark.parametrize(
    ("path", "fault"), [("/simple/demo/", "silent"), (PATH, "silent"), (PATH, "stall")]
)
def test_a_silent_server_is_named_and_given_up(index, pin, monkeypatch, path, fault):
    monkeypatch.setenv("ARCHWRIGHT_TIMEOUT", " 0.5 ")
    monkeypatch.setattr("archwright.store.network._NOTE_SECONDS", 0.05)
    index.faults[path], events = [fault] * 9, []
    with progress.listening(events.append):
        assert f"from {index.url}{path}: nothing came for 0.5 s" in failure(pin)
    assert events[0].text.startswith(f"waiting for 127.0.0.1:{index.server_port} to send ")
    monkeypatch.setenv("ARCHWRIGHT_TIMEOUT", "soon")
    assert "must be a number of seconds" in failure(pin)


@pytest.mark.parametrize("path", ["/simple/demo/", PATH])
def test_only_a_short_retry_after_is_waited_for(index, pin, path):
    index.faults[path] = ["busy"]
    assert "status 503, and asks us to wait 3,600 s" in failure(pin)
    for index.retry_after in ("0", "nonsense"):
        index.faults[path] = ["busy"]
        downloads.fetch(pin).unlink()


def test_resolving_does_not_wait_for_a_mirror_that_is_down(index, monkeypatch):
    monkeypatch.setenv("ARCHWRIGHT_CONDA_CHANNEL", index.url)
    for path in ("/simple/pip/", "/noarch/repodata.json.zst"):
        index.bodies[path], index.faults[path] = b"", ["busy"]
    with pytest.raises(ArchwrightError, match="asks us to wait"):
        resolve_wheels(["demo"], Platform("x86_64"), {})
    with pytest.raises(ArchwrightError, match="asks us to wait"):
        resolve_conda(["demo"], "x86_64", "2.28")


@pytest.mark.parametrize(("ending", "fault"), [("SIGINT", "stall"), ("SIGTERM", "silent")])
def test_a_signal_ends_downloads_that_would_never_finish(
    index, pin, empty_cache, monkeypatch, ending, fault
):
    monkeypatch.setenv("ARCHWRIGHT_TIMEOUT", "9999")
    index.faults[PATH] = [fault]
    script = (
        "from archwright.cli import main; from archwright.store import downloads, pins;"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"main.cli.main = lambda *_, **__: downloads.fetch_all([pins.{pin!r}]); main.main()"
    )
    child = subprocess.Popen([sys.executable, "-c", script])
    try:
        while PATH not in index.requests and child.poll() is None:
            time.sleep(0.02)
        child.send_signal(getattr(signal, ending))
        assert child.wait(60) == 130
    finally:
        child.kill()
    assert list((empty_cache / "downloads" / pin.sha256).iterdir()) == []


def test_a_mirror_that_lacks_the_file(pin):
    assert "does not offer" in failure(pin.model_copy(update={"file": "demo-2.tar.gz"}))
    assert "has no package 'gone'" in failure(pin.model_copy(update={"name": "gone"}))


def test_offline_uses_only_what_is_here(index, pin, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHWRIGHT_OFFLINE", "1")
    assert "downloads are off" in failure(pin)
    fetched = tmp_path / "fetched/python" / FILE
    fetched.parent.mkdir(parents=True)
    fetched.write_bytes(CONTENT)
    monkeypatch.setenv("ARCHWRIGHT_DOWNLOADS", str(tmp_path / "fetched"))
    assert downloads.fetch(pin) == fetched
    fetched.write_bytes(b"damaged")
    assert f"wrong hash: {fetched}" in failure(pin)
    assert not index.requests


def test_an_export_leaves_another_file_of_the_same_name_alone(pin, tmp_path):
    (place,) = downloads.export([pin], tmp_path / "out")
    assert downloads.export([pin], tmp_path / "out")[0].read_bytes() == CONTENT
    place.write_text("my own build")
    assert downloads.stored(pin).read_bytes() == CONTENT
    with pytest.raises(InputError, match="left alone"):
        downloads.export([pin], tmp_path / "out")
    assert place.read_text() == "my own build"


def test_conda_and_named_indexes(index, pin, monkeypatch):
    named = pin.model_copy(update={"index": "torch-cu130"})
    assert "ARCHWRIGHT_INDEX_TORCH_CU130" in failure(named)
    with serving() as other:
        monkeypatch.setenv("ARCHWRIGHT_INDEX_TORCH_CU130", f"{other.url}/simple")
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{other.url}/")
        other.add(FILE, CONTENT)
        other.bodies[f"/conda-forge/noarch/{FILE}"] = CONTENT
        downloads.fetch(named).unlink()
        assert downloads.fetch(pin.model_copy(update={"subdir": "noarch"})).read_bytes() == CONTENT
    assert not index.requests


def test_a_proxy_is_used_unless_the_host_is_exempt(index, pin, monkeypatch):
    with serving() as proxy:
        proxy.add(FILE, CONTENT)
        monkeypatch.setenv("http_proxy", proxy.url)
        downloads.fetch(pin).unlink()
        assert (proxy.requests[-1], index.requests) == (index.url + PATH, [])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        downloads.fetch(pin)
        assert index.requests[-1] == PATH


def test_a_private_certificate_must_be_trusted(pin, tmp_path, monkeypatch):
    need("openssl")
    pem = tmp_path / "server.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run(["openssl", *request.split(), *options], check=True, capture_output=True)
    with serving(pem) as secure:
        secure.add(FILE, CONTENT)
        monkeypatch.setenv("ARCHWRIGHT_INDEX", f"{secure.url}/simple")
        assert "CERTIFICATE_VERIFY_FAILED" in failure(pin)
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"):
            monkeypatch.setenv(name, str(tmp_path / "typo.pem"))
            assert "typo.pem" in failure(pin)
            monkeypatch.setenv(name, str(pem))
            path = downloads.fetch(pin)
            assert path.read_bytes() == CONTENT
            path.unlink()
            monkeypatch.delenv(name)


@pytest.mark.parametrize("absolute_links", [False, True])
@pytest.mark.parametrize("password", ["hunter2", "x@hunter2"])
def test_credentials_are_sent_and_never_shown(index, pin, monkeypatch, password, absolute_links):
    index.authorization = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    monkeypatch.setenv("ARCHWRIGHT_INDEX", index.url.replace("//", f"//me:{password}@") + "/simple")
    if absolute_links:
        page = index.bodies["/simple/demo/"]
        index.bodies["/simple/demo/"] = page.replace(b'"/', f'"{index.url}/'.encode())
    downloads.fetch(pin).unlink()
    index.bodies[PATH] = b"wrong"
    index.faults = {"/simple/demo/": [403, 404], PATH: [403]}
    for _ in range(4):
        said = failure(pin)
        assert index.url in said
        assert "hunter2" not in said


def test_credentials_do_not_follow_a_link_to_another_server(index, pin, monkeypatch):
    monkeypatch.setenv("ARCHWRIGHT_INDEX", index.url.replace("//", "//me:secret@") + "/simple")
    with serving() as other:
        other.add(FILE, CONTENT)
        other.authorization = "Basic " + base64.b64encode(b"me:secret").decode()
        page = index.bodies["/simple/demo/"]
        index.bodies["/simple/demo/"] = page.replace(b'"/', f'"{other.url}/'.encode())
        assert "401" in failure(pin)


def test_the_newest_fitting_file_is_found(index):
    for file in (
        "demo-1.0.tar.gz",
        "demo-1.0-py3-none-any.whl",
        "demo-1.0-cp38-abi3-manylinux_2_28_aarch64.whl",
        "demo-1.1-cp312-cp312-manylinux_2_28_x86_64.whl",
        "demo-1.2-cp38-abi3-manylinux_2_99_aarch64.whl",
        "demo-2.0rc1-py3-none-any.whl",
    ):
        index.add(file, file.encode())
    index.add("demo-1.3-py3-none-any.whl", b"yanked", attributes='data-yanked=""')

    def found(requirement, cpu):
        return indexes.find(Requirement(requirement), cpu and Platform(cpu)).file

    assert found("Demo", "aarch64") == "demo-1.0-cp38-abi3-manylinux_2_28_aarch64.whl"
    assert found("demo==1.*", "x86_64").startswith("demo-1.1-")
    assert found("demo==1.3", "x86_64").startswith("demo-1.3-")
    assert found("demo", None) == "demo-1.0.tar.gz"
    with pytest.raises(InputError, match=r"no aarch64 wheel for Python 3\.12 of demo==1\.1"):
        found("demo==1.1", "aarch64")


def test_each_byte_is_counted_once_though_a_download_is_cut(index, pin, monkeypatch):
    transfers, add = set(), progress.Transfer.add
    monkeypatch.setattr(progress.Transfer, "add", lambda it, n: (transfers.add(it), add(it, n)))
    index.faults[PATH] = ["cut"]
    size = downloads.fetch_all([pin])[0].stat().st_size
    assert (size, size) in {(each.done, each.total) for each in transfers}

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from pypi_simple import ProjectPage

from archwright.core.files import remove, sha256_file
from archwright.core.machine import host_cpu
from archwright.publish.index.update import update_index
from archwright.store import evidence
from support.cuda import Kernels, cuda_library
from support.publishing import released_wheel
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def wheel(tmp_path, kernels):
    return lambda revision=1, **more: released_wheel(
        tmp_path / "wheels", kernels, revision=revision, **more
    )


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def listed(site, label="sm121a"):
    """The files of both pages, as a client library reads them."""
    folder = site / label / "simple/demo"
    address = folder.as_uri() + "/"
    html = ProjectPage.from_html("demo", (folder / "index.html").read_text(), address)
    data = ProjectPage.from_json_data(json.loads((folder / "index.json").read_text()), address)
    return html.packages, data.packages


def landing(site):
    return BeautifulSoup((site / "index.html").read_text(), "html.parser")


def test_html_and_json_give_hashes_metadata_and_python(archwright, wheel, site):
    made = wheel()
    assert archwright("index", made, "--out", site, "--json").json["added"] == [made.name]
    metadata = (site / "sm121a/files" / f"{made.name}.metadata").read_bytes()
    for (file,) in listed(site):
        assert file.url == (site / "sm121a/files" / made.name).as_uri()
        assert file.digests == {"sha256": sha256_file(made)}
        assert file.metadata_digests == {"sha256": hashlib.sha256(metadata).hexdigest()}
        assert (file.requires_python, file.is_yanked) == (">=3.10,<4", False)


def test_each_architecture_has_its_own_index(archwright, wheel, site, tmp_path):
    library = cuda_library(tmp_path / "kernels.so", Kernels("sm_90a"))
    hopper = released_wheel(tmp_path, library, arch="9.0a")
    assert archwright("index", wheel(), hopper, "--out", site).status == 0
    assert [file.filename for file in listed(site, "sm90a")[0]] == [hopper.name]
    assert [part["id"] for part in landing(site).select("section")] == ["sm121a", "sm90a"]


def test_old_wheels_stay_and_the_order_of_adding_leaves_no_trace(wheel, site):
    update_index(site, [wheel(10)])
    update_index(site, [wheel(9)])
    first = snapshot(site)
    assert len(listed(site)[0]) == 2
    assert "sm121a.10" in landing(site).select_one("article h3").text
    remove(site)
    update_index(site, [wheel(9), wheel(10)])
    assert update_index(site, [wheel(9)]).added == ()
    assert snapshot(site) == first


def test_other_bytes_under_a_published_name_are_refused(archwright, wheel, site):
    update_index(site, [wheel()])
    before = snapshot(site)
    outcome = archwright("index", wheel(2), wheel(text="changed"), "--out", site)
    assert outcome.status == 1
    assert "already published" in outcome.stderr
    assert snapshot(site) == before


def test_one_wheel_that_fails_the_audit_keeps_all_out(archwright, wheel, site, tmp_path):
    library = cuda_library(tmp_path / "kernels.so", Kernels("sm_90a"))
    outcome = archwright("index", wheel(2), released_wheel(tmp_path, library), "--out", site)
    assert outcome.status == 1
    assert "fails the audit for GB10" in outcome.stderr
    assert snapshot(site) == {}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sm121a.1", "sm121a.2", "not what it is named"),
        (f"{host_cpu()}.whl", "s390x.whl", "not so named"),
        (".whl", " (1).zip", "not the file name of a wheel"),
    ],
)
def test_a_renamed_wheel_is_refused(archwright, wheel, site, old, new, message):
    made = wheel()
    outcome = archwright("index", made.rename(str(made).replace(old, new)), "--out", site)
    assert outcome.status == 2
    assert message in outcome.stderr


def test_foreign_and_truncated_wheels_are_refused(archwright, wheel, site, tmp_path):
    assert "no manifest" in archwright("index", make_wheel(tmp_path, {}), "--out", site).stderr
    made = wheel()
    made.write_bytes(made.read_bytes()[:500])
    assert "truncated" in archwright("index", made, "--out", site).stderr
    assert not site.exists()


def test_another_web_site_is_not_overwritten(archwright, wheel, site):
    site.mkdir()
    (site / "index.html").write_text("mine")
    assert archwright("index", wheel(), "--out", site).status == 2
    assert (site / "index.html").read_text() == "mine"


@pytest.mark.parametrize("reason", ["", '"><script>alert(1)</script> {{ 7 * 7 }}'])
def test_yanking_survives_adding_again_and_can_be_undone(archwright, wheel, site, reason):
    update_index(site, [wheel(1), wheel(2)])
    yank = ("--yank", " 0.35.0+CU130.sm121a.2 ", "--reason", reason)
    assert archwright("index", "--out", site, *yank).status == 0
    update_index(site, [wheel(2)])
    for old, new in listed(site):
        assert (old.is_yanked, new.is_yanked, new.yanked_reason or "") == (False, True, reason)
    page = landing(site)
    assert "sm121a.1" in page.select_one("article h3").text
    assert page.select_one("small.bad").text == f"Yanked: {reason}".removesuffix(": ")
    assert archwright("index", "--out", site, "--unyank", wheel(2)).status == 0
    assert not any(file.is_yanked for files in listed(site) for file in files)


def test_yanking_what_is_not_there_lists_what_is(archwright, wheel, site):
    update_index(site, [wheel()])
    outcome = archwright("index", "--out", site, "--yank", "0.35.0")
    assert outcome.status == 2
    assert "it has 0.35.0+cu130.sm121a.1" in outcome.stderr


@pytest.mark.parametrize(
    "url",
    [
        "",
        "assets",
        "javascript:alert(1)",
        "https://a.test/x?y",
        "https://me:hunter2@a.test",
        "http://[",
    ],
)
def test_an_unusable_base_url_is_refused_and_not_echoed(archwright, wheel, site, url):
    outcome = archwright("index", wheel(), "--out", site, "--base-url", url)
    assert outcome.status == 2
    assert "base URL" in outcome.stderr
    assert "hunter2" not in outcome.stderr


def test_the_page_says_how_far_a_wheel_was_proven(wheel, site, empty_cache):
    made = wheel()
    evidence.record(sha256_file(made), evidence.Proof(stage="computed", ok=True, on="H200 as GB10"))
    update_index(site, [made])
    text = landing(site).select_one("article").text
    assert "Passed: GB10 (DGX Spark), driver 580" in text
    assert "Passed: H200 as GB10" in text
    assert "Not run on any GPU" in text
    evidence.record(sha256_file(made), evidence.Proof(stage="emulated", ok=True, on="qemu"))
    evidence.record(sha256_file(made), evidence.Proof(stage="run", ok=False, on="H100"))
    for model, words in {"gpt-oss": "", "qwen": "--enforce-eager"}.items():
        proof = evidence.Proof(stage="rehearsed", ok=True, on="GB10", model=model, arguments=words)
        evidence.record(sha256_file(made), proof)
    update_index(site)
    remove(empty_cache)
    update_index(site, [made])
    text = landing(site).select_one("article").text
    assert "Passed: qemu" in text
    assert "Failed: H100" in text
    assert "Passed: gpt-oss on GB10" in text
    assert "Passed: qwen on GB10, with --enforce-eager" in text


def test_an_update_interrupted_at_any_write_leaves_a_whole_index(
    wheel, site, monkeypatch, tmp_path
):
    old, new = wheel(1), wheel(2)
    update_index(tmp_path / "before", [old])
    update_index(site, [old, new])
    whole = snapshot(site)
    replace = Path.replace
    for allowed in range(100):
        remove(site)
        shutil.copytree(tmp_path / "before", site)
        turns = iter(range(allowed))

        def dying(source, target, turns=turns):
            if site in target.parents and next(turns, None) is None:
                # A killed process would not tidy up either.
                shutil.copy(source, source.with_suffix(".left.partial"))
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                update_index(site, [new])
                break
            except KeyboardInterrupt:
                pass
        for files in listed(site):
            assert files[0].filename == old.name
            for file in files:
                path = site / "sm121a/files" / file.filename
                assert sha256_file(path) == file.digests["sha256"]
                assert sha256_file(Path(f"{path}.metadata")) == file.metadata_digests["sha256"]
        update_index(site, [new])
        assert snapshot(site) == whole
    assert allowed == 10


def test_updates_at_once_lose_no_wheel(wheel, site):
    wheels = [wheel(revision) for revision in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda made: update_index(site, [made]), wheels))
    assert [file.filename for file in listed(site)[0]] == [made.name for made in wheels]


@pytest.mark.parametrize("suffix", ["", ".metadata"])
@pytest.mark.parametrize(
    "harm", [remove, lambda path: path.write_bytes(bytes(path.stat().st_size))]
)
def test_a_lost_file_stops_the_index_until_it_is_restored_or_yanked(
    archwright, wheel, site, suffix, harm
):
    made = wheel()
    update_index(site, [made])
    sound, file = snapshot(site), site / "sm121a/files" / (made.name + suffix)
    harm(file)
    outcome = archwright("index", "--out", site)
    assert (outcome.status, file.name in outcome.stderr) == (1, True)
    assert archwright("index", made, "--out", site).status == 0
    assert snapshot(site) == sound
    harm(file)
    assert archwright("index", "--out", site, "--yank", made.name).status == 0
    assert archwright("index", "--out", site, "--unyank", made.name).status == 1


@pytest.mark.parametrize("name", ["simple/demo/index.html", "simple/index.json", "files/{}"])
def test_files_of_another_index_are_left_alone(archwright, wheel, site, name):
    made = wheel()
    theirs = site / "sm121a" / name.format(made.name)
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    assert archwright("index", made, "--out", site).status == 2
    assert snapshot(site) == {theirs: b"theirs"}


def test_a_reason_that_is_not_utf8_is_refused(archwright, wheel, site):
    made = wheel()
    outcome = archwright("index", made, "--out", site, "--yank", made.name, "--reason", "caf\udce9")
    assert (outcome.status, "UTF-8" in outcome.stderr, site.exists()) == (2, True, False)


def test_an_empty_evidence_file_does_not_fail_a_good_wheel(archwright, wheel, site, empty_cache):
    made = wheel()
    update_index(site, [made])
    for command in (
        ["audit", made, "--gpu", "gb10", "--cpu", host_cpu()],
        ["index", "--out", site],
    ):
        (empty_cache / "evidence" / f"{sha256_file(made)}.json").write_text("")
        outcome = archwright(*command)
        assert (outcome.status, "is damaged" in outcome.stderr) == (0, True), outcome.stdout

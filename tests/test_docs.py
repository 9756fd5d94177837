"""The generated parts of the docs are current, and their links lead somewhere."""

import re
from pathlib import Path

from archwright.cli.reference import command_reference
from archwright.publish.support import read_record, record_path, support_table
from archwright.recipe.catalog import find_recipe
from archwright.recipe.schema import recipe_reference

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))


def test_the_status_page_has_the_table_that_archwright_support_prints():
    assert support_table(read_record(record_path())) in (ROOT / "docs/status.md").read_text()


def test_the_recipe_reference_is_what_archwright_recipes_prints(archwright):
    assert archwright("recipes", "--reference").stdout.strip() == recipe_reference()
    assert recipe_reference() in (ROOT / "docs/recipes.md").read_text()


def test_the_command_reference_is_current():
    renew = "Run `python -m archwright.cli.reference > docs/commands.md`."
    assert (ROOT / "docs/commands.md").read_text() == command_reference(), renew


def test_versions_to_copy_have_the_recipes_revision():
    pages = [page for page in (ROOT / "README.md", *PAGES) if page.name != "benchmarks.md"]
    text = "".join(page.read_text() for page in pages)
    found = set(re.findall(r"(\d+\.\d+\.\d+)[+-]cu\d+\.(sm\d+[af])\.(\d+)\b", text))
    assert found
    for release, arch, revision in found:
        assert int(revision) == find_recipe(arch, release).recipe.revision, (release, arch)


def test_the_table_of_the_cache_names_every_area():
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    areas = re.findall(r'(?:cache\.(?:area|ensure|unchecked)\(\s*|AREA = )"([\w-]+)"', code)
    table = (ROOT / "docs/build.md").read_text().partition("### Areas")[2]
    assert {name for name in areas if f"`{name}`" not in table} == set()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def test_links_lead_to_a_page_and_a_heading():
    for page in [*ROOT.glob("*.md"), *PAGES]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    others = [page.name for page in PAGES if page != index]
    assert [name for name in others if f"({name})" not in index.read_text()] == []

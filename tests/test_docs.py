"""The generated parts of the docs are current, and their links lead somewhere."""

import re
from pathlib import Path

from archwright.publish.support import read_record, record_path, support_table
from archwright.recipe.schema import recipe_reference

ROOT = Path(__file__).parent.parent


def test_the_readme_has_the_table_that_archwright_support_prints():
    assert support_table(read_record(record_path())) in (ROOT / "README.md").read_text()


def test_the_recipe_reference_is_what_archwright_recipes_prints(archwright):
    assert archwright("recipes", "--reference").stdout.strip() == recipe_reference()
    assert recipe_reference() in (ROOT / "docs/recipes.md").read_text()


def test_links_resolve_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme] == []

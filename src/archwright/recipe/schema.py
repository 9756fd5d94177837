"""The JSON Schema of one recipe file, which may leave keys to the file that it extends."""

import json
from typing import Any

from archwright.recipe.model import Recipe


def recipe_schema() -> dict[str, Any]:
    schema = Recipe.model_json_schema()
    for table in (schema, *schema["$defs"].values()):
        table.pop("required", None)
    extends = {
        "type": "string",
        "description": "A recipe file beside this one, or one of ours such as `0.35.0/12.1a`.",
    }
    schema["properties"] = {"extends": extends, **schema["properties"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def recipe_reference() -> str:
    """Every key as a Markdown table, for docs/recipes.md."""
    schema = recipe_schema()
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]

    def add(table: dict[str, Any], prefix: str) -> None:
        for key, field in table["properties"].items():
            named: dict[str, Any] = next(iter(field.get("patternProperties", {}).values()), {})
            if reference := field.get("$ref") or named.get("$ref"):
                name = key if "$ref" in field else f"{key}.NAME"
                add(schema["$defs"][reference.rsplit("/", 1)[-1]], f"{prefix}{name}.")
                continue
            default = field.get("default")
            shown = "" if default in (None, []) else f"`{json.dumps(default)}`"
            rows.append(f"| `{prefix}{key}` | {shown} | {' '.join(field['description'].split())} |")

    add(schema, "")
    return "\n".join(rows)

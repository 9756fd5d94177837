"""The JSON Schema of one recipe file, which may leave keys to the file that it extends."""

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

"""Has FlashInfer write the ninja files of its modules, without compiling them or using a GPU."""

import importlib


def write_ninja_files(names: list[str]) -> list[str]:
    """Each name is a generator, as `module:function`."""
    files = []
    for name in names:
        module, _, function = name.partition(":")
        spec = getattr(importlib.import_module(module), function)()
        spec.write_ninja()
        files.append(str(spec.ninja_path))
    return files

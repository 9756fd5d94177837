"""A tiny torch extension that proves a toolchain. Its operators are `torch.ops.canary.*`."""

import importlib

# The extension links against libraries that importing torch loads.
for _name in ("torch", "archwright_canary._C"):
    importlib.import_module(_name)

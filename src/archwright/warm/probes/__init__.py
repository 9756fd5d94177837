"""Files that run in the engine's environment. They import nothing of archwright."""

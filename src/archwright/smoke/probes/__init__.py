"""Programs that run in the engine's environment. They import nothing else of archwright.

The launcher copies this folder beside its logs and runs `python -m probes REQUEST RESULT`.
"""

"""The benchmarks of building, which benchmarks/run.py runs."""

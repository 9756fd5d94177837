"""Reads and writes ELF, fatbin and wheel files. Knows nothing of vLLM."""

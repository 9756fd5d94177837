"""Compiles ahead what vLLM would compile at first use."""

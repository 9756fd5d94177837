"""Scripts that run in the examined environment's Python, and import nothing of ours."""

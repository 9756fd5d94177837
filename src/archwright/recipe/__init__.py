"""Recipes, their locks, and the manifest that a wheel carries."""

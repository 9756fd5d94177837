"""Finished wheels: choosing one, and what it says of itself."""

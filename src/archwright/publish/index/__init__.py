"""A static package index per architecture, with a landing page."""

"""Notebooks: their cells as programs, and `call`."""

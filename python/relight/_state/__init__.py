"""Tracked state: how values become the library's entries, and come back."""

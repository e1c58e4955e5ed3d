"""Becoming a supervised worker that begins as every other attempt does."""

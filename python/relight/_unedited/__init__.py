"""Protects the Trainer of a script that knows nothing of Relight."""

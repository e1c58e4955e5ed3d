"""Run and its loops."""

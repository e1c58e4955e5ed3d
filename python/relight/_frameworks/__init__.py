"""A plug-in for each library of arrays. `_state/protocol.py` is their contract."""

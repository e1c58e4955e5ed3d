"""Every Python of a supervised command runs this first, since its folder leads PYTHONPATH.

It must parse in any Python, and leave the user's own sitecustomize to run as it would have.
"""

import os
import sys

# Under nested commands, the innermost one's copy serves.
_serves = sys.version_info[:2] >= (3, 10) and "_relight_startup" not in sys.modules
try:
    if _serves:
        import _relight_startup

    _folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    sys.path_importer_cache.pop(_folder, None)
    _this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # If there is none, `site` passes over the error.
    finally:
        if _serves:
            _relight_startup.run()
finally:
    # Whatever went wrong, a preloader must not go on to run the program beside the worker.
    if _serves and "_RELIGHT_PRELOAD" in os.environ:
        os._exit(1)

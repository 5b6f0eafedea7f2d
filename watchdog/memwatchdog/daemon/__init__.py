"""Wires the watcher to history, incidents, HTTP and systemd."""

import importlib
import sys

if "rich" not in sys.modules:
    # structlog loads rich and pygments if it can: 6 MiB, for tracebacks that we never print so.
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("structlog")
    finally:
        del sys.modules["rich"]

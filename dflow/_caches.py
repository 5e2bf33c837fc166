"""Where dflow keeps what is slow to make."""

import os
from pathlib import Path


def cache_folder(subject: str) -> Path:
    """It may not exist yet."""
    root = os.environ.get("DFLOW_CACHE_DIR")
    if not root:
        root = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dflow")
    return Path(os.path.realpath(os.path.expanduser(root)), subject)

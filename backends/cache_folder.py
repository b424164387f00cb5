"""Where the suite keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("EDGE_CTS_CACHE") or platformdirs.user_cache_dir("edge-cts")).absolute()

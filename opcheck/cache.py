"""The folder that holds whatever opcheck can build again: suites and compiled kernels."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_root() -> Path:
    return Path(os.environ.get("OPCHECK_CACHE") or user_cache_path("opcheck"))

"""The per-user cache directory, shared by all workspaces."""

import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import (
    compute_combined_fingerprint,
    compute_digest,
    compute_file_checksum,
)


def get_cache_directory() -> Path:
    """Return the directory of downloaded maps, converted models and prompt embeddings.

    It is `GROUNDSIGHT_CACHE` or else the platform's default, and is created if missing.
    """
    directory = Path(
        os.environ.get("GROUNDSIGHT_CACHE") or platformdirs.user_cache_dir("groundsight")
    )
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_content_fingerprint(files: Sequence[Path]) -> str:
    """Return a hash of the contents of `files` that does not depend on their directory.

    The hash is cached, so the files are read again only if their paths or timestamps change.
    """
    cache_path = (
        get_cache_directory()
        / "identities"
        / compute_combined_fingerprint(file.absolute() for file in files)
    )
    if not cache_path.exists():
        cache_path.parent.mkdir(exist_ok=True)
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_text(
                compute_digest(list(map(compute_file_checksum, files))), encoding="utf-8"
            )
    return cache_path.read_text(encoding="utf-8")

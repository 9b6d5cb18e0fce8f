"""The SHA-256 of the data's files, for the lineage of a pushed version."""

import hashlib
from collections.abc import Mapping

from shapeline.components.lib.artifacts.lineage import SourceHash, SourceHashes
from shapeline.components.lib.core.storage import Location, map_files

from .sources import resolve


def hash_sources(sources: Mapping[str, str]) -> SourceHashes:
    return SourceHashes(sources={name: _hash_source(source) for name, source in sources.items() if source})


def _hash_source(source: str) -> SourceHash:
    hashes = list(map_files(Location.sha256, resolve(source)))
    of_all = hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest()
    return SourceHash(files=len(hashes), sha256=hashes[0] if len(hashes) == 1 else of_all)

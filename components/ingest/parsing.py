"""Ingest's first pass: every file is parsed and counted, so that all rows decide the types."""

import functools
from collections.abc import Iterator, Sequence

from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.reader import FileSpan, Reader
from shapeline.components.lib.reading.file_groups import FileGroup, all_groups, merged, pieces, survey_piece

from .spool import stage


def parse(staging: Location, readers: Sequence[Reader], splits: Sequence[str], beam: BeamSettings) -> list[FileGroup]:
    """Parse and stage the files, whose splits `splits` names."""
    # The readers travel once, with the work: that of a folder of images holds every path.
    work = functools.partial(_parse_piece, staging, readers)
    numbered = list(enumerate(pieces(readers, splits)))
    return all_groups(readers, map_pieces("reading", work, numbered, list[FileGroup], staging, beam))


def _parse_piece(staging: Location, readers: Sequence[Reader], piece: tuple[int, list[FileSpan]]) -> list[FileGroup]:
    number, spans = piece

    def staged() -> Iterator[FileGroup]:
        for count, (group, batch) in enumerate(survey_piece(readers, spans)):
            group.staged.append(f"{number:05}-{count:04}")
            stage(batch, staging / group.staged[0])
            yield group

    return merged(staged())

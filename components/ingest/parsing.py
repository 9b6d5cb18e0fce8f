"""Ingest's first pass: every file is parsed and counted, so that all rows decide the types."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from shapeline.components.lib.core.beam import map_pieces
from shapeline.components.lib.core.settings import BeamSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.reading.base.reader import Batch, FileSpan, Reader
from shapeline.components.lib.reading.conversion import join_surveys, prepared_batches
from shapeline.components.lib.reading.types.column_counts import Survey, add, survey_batch, survey_rows
from shapeline.components.lib.reading.types.plan import SurveyedFile, may_mix_conventions

from .small_files import FileBatch, joined, runs_of_like_files
from .spool import stage

_SMALL_FILE_BYTES = 1 << 20
_PIECE_BYTES = 4 << 20
_PIECE_FILES = 500


@dataclass
class Parsed:
    """The rows that one plan reads: those of a file, or of small files that were joined."""

    files: dict[int, Survey]
    """By its number among the readers: each file's count of rows and its notes, without its columns."""
    survey: Survey
    batches: list[str] = field(default_factory=list)
    """Their names in the staging folder."""

    @property
    def first_file(self) -> int:
        return min(self.files)

    def as_one_file(self, readers: Sequence[Reader]) -> SurveyedFile:
        file = join_surveys(readers[self.first_file], [self.survey])
        if len(self.files) > 1:
            file.file_count = len(self.files)
            file.source.name += f" (read with {len(self.files) - 1:,} more)"
        return file


def parse(staging: Location, readers: Sequence[Reader], splits: Sequence[str], beam: BeamSettings) -> list[Parsed]:
    """Parse and stage the files, whose splits `splits` names. Each file is in one of the results."""
    pieces = list(enumerate(_pieces(readers, splits)))
    # The readers travel once, with the work: that of a folder of images holds every path.
    work = functools.partial(_parse_piece, staging, readers)
    results = map_pieces("reading", work, pieces, list[Parsed], staging, beam)
    parsed = _by_file(itertools.chain(*results))
    without_batches = set(range(len(readers))).difference(*(each.files for each in parsed))
    parsed += [Parsed({file: Survey()}, Survey()) for file in without_batches]
    return sorted(parsed, key=lambda each: each.first_file)


def _by_file(parts: Iterable[Parsed]) -> list[Parsed]:
    whole: dict[int, Parsed] = {}
    for part in parts:
        if (earlier := whole.setdefault(part.first_file, part)) is not part:
            earlier.files, earlier.survey = add(earlier.files, part.files), add(earlier.survey, part.survey)
            earlier.batches += part.batches
    return list(whole.values())


def _pieces(readers: Sequence[Reader], splits: Sequence[str]) -> Iterator[list[FileSpan]]:
    """Give each span of a large file alone, and small files together with their neighbours in a split."""
    small: list[FileSpan] = []
    held = 0
    for file, reader in enumerate(readers):
        size = reader.stored_bytes
        is_small = size is not None and size <= _SMALL_FILE_BYTES
        is_full = held >= _PIECE_BYTES or len(small) == _PIECE_FILES
        if small and (is_full or not is_small or splits[file] != splits[small[0].file]):
            yield small
            small, held = [], 0
        if is_small:
            small.append(FileSpan(file, None))
            held += size or 0
        else:
            yield from ([FileSpan(file, span)] for span in reader.spans())
    if small:
        yield small


def _parse_piece(staging: Location, readers: Sequence[Reader], piece: tuple[int, list[FileSpan]]) -> list[Parsed]:
    number, spans = piece

    def batches(at: FileSpan) -> Iterator[FileBatch]:
        reader = readers[at.file]
        return (FileBatch(at.file, reader, batch) for batch in prepared_batches(reader, at.span))

    def staged() -> Iterator[Parsed]:
        surveyed = itertools.chain.from_iterable(map(_surveyed, runs_of_like_files(map(batches, spans))))
        for count, (parsed, batch) in enumerate(surveyed):
            parsed.batches.append(f"{number:05}-{count:04}")
            stage(batch, staging / parsed.batches[0])
            yield parsed

    return _by_file(staged())


def _surveyed(run: Sequence[FileBatch]) -> Iterator[tuple[Parsed, Batch]]:
    """Count the files as one, unless each may write its numbers or dates in a way of its own."""
    batch, reader = joined(run), run[0].reader
    survey = survey_batch(batch, reader.options.missing, reader.name)
    if len(run) > 1 and may_mix_conventions(survey, reader.options, reader.decimal):
        for each in run:
            yield from _surveyed([each])
    else:
        yield Parsed({each.file: survey_rows(each.batch) for each in run}, survey), batch

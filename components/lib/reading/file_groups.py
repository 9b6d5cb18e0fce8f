"""Surveying a source a piece at a time, with its small files in groups that are each planned and read as one file."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from .base.reader import Batch, FileSpan, Reader
from .conversion import join_surveys, source_of, survey_batches
from .joining import FileBatch, JoinedFiles, joined, runs_of_like_files
from .types.column_counts import Survey, add, add_all, survey_rows
from .types.plan import SurveyedFile, may_mix_conventions

_PIECE_BYTES = 4 << 20
_PIECE_FILES = 500

MayDiffer = Callable[[Survey, Reader], bool]
"""Whether files that were counted as one might be read otherwise, or refused, if each were counted alone."""


@dataclass
class FileGroup:
    """The rows that one plan reads: those of a file, or of small files that were joined. It travels as JSON."""

    files: dict[int, Survey]
    """By its number among the readers: each file's count of rows and its notes, without its columns."""
    survey: Survey
    staged: list[str] = field(default_factory=list)
    """The names of its batches, if the caller keeps them."""

    @property
    def first_file(self) -> int:
        return min(self.files)

    def _readers(self, readers: Sequence[Reader]) -> Sequence[Reader]:
        return readers[self.first_file : max(self.files) + 1]

    def reader(self, readers: Sequence[Reader]) -> Reader:
        return JoinedFiles(self._readers(readers)) if len(self.files) > 1 else readers[self.first_file]

    def as_one_file(self, readers: Sequence[Reader]) -> SurveyedFile:
        own = self._readers(readers)
        return SurveyedFile([source_of(reader) for reader in own], self.survey, own[0].decimal, len(self.files))


def pieces(readers: Sequence[Reader], splits: Sequence[str] = ()) -> Iterator[list[FileSpan]]:
    """Give each span of a large file alone, and small files together with their neighbours in a split."""
    small: list[FileSpan] = []
    held = 0
    for file, reader in enumerate(readers):
        is_full = held >= _PIECE_BYTES or len(small) == _PIECE_FILES
        if small and (is_full or not reader.is_small or (splits and splits[file] != splits[small[0].file])):
            yield small
            small, held = [], 0
        if reader.is_small:
            small.append(FileSpan(file, None))
            held += reader.stored_bytes or 0
        else:
            yield from ([FileSpan(file, span)] for span in reader.spans())
    if small:
        yield small


def survey_piece(
    readers: Sequence[Reader],
    piece: Sequence[FileSpan],
    wanted: Sequence[str] | None = None,
    may_differ: MayDiffer = may_mix_conventions,
) -> Iterator[tuple[FileGroup, Batch]]:
    """Give each batch with what it holds, in every column or only in the wanted ones."""
    for run in runs_of_like_files(readers, piece):
        yield from _survey_run(run, wanted, may_differ)


def _survey_run(
    run: Sequence[FileBatch], wanted: Sequence[str] | None, may_differ: MayDiffer
) -> Iterator[tuple[FileGroup, Batch]]:
    first, reader = run[0].file, run[0].reader
    batches = survey_batches(joined(run, first), reader, wanted)
    if len(run) == 1:
        yield from ((FileGroup({first: survey_rows(batch)}, survey), batch) for batch, survey in batches)
        return
    surveyed = list(batches)
    total = add_all(Survey(), (survey for _, survey in surveyed))
    if may_differ(total, reader):
        for each in run:
            yield from _survey_run([each], wanted, may_differ)
        return
    files = {each.file: add(survey_rows(each.batch), Survey(notes=total.notes)) for each in run}
    for number, (batch, survey) in enumerate(surveyed):
        yield FileGroup({first: Survey()} if number else files, survey), batch


def merged(parts: Iterable[FileGroup]) -> list[FileGroup]:
    """Add up the parts of each group."""
    whole: dict[int, FileGroup] = {}
    for part in parts:
        if (earlier := whole.setdefault(part.first_file, part)) is not part:
            earlier.files, earlier.survey = add(earlier.files, part.files), add(earlier.survey, part.survey)
            earlier.staged += part.staged
    return list(whole.values())


def groups_in(
    readers: Sequence[Reader], wanted: Sequence[str] | None, may_differ: MayDiffer, piece: Sequence[FileSpan]
) -> list[FileGroup]:
    return merged(group for group, _ in survey_piece(readers, piece, wanted, may_differ))


def all_groups(readers: Sequence[Reader], by_piece: Iterable[Iterable[FileGroup]]) -> list[FileGroup]:
    """Give the groups in order, with every file in one of them."""
    groups = merged(itertools.chain.from_iterable(by_piece))
    without_batches = set(range(len(readers))).difference(*(group.files for group in groups))
    groups += [FileGroup({file: Survey()}, Survey()) for file in without_batches]
    return sorted(groups, key=lambda group: group.first_file)


def each_file(readers: Sequence[Reader], groups: Iterable[FileGroup]) -> list[SurveyedFile]:
    """Give every file's count of rows and its notes."""
    surveys = {file: survey for group in groups for file, survey in group.files.items()}
    return [join_surveys(reader, [surveys[file]]) for file, reader in enumerate(readers)]

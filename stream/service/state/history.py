"""The records that a stream retains in memory: the recent ones, and each key's latest."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import polars as pl

from stream.core.event import Key
from stream.core.frozen import Frozen, replace
from stream.engine.alerts.reasons import SILENT
from stream.engine.time_columns import cast_times
from stream.io.writers import encode_json_lines
from stream.service.limits import HISTORY_BYTES_PER_RECORD
from stream.service.state.archive import ID_COLUMN, select_archived

MIN_PAGE_ROWS = 2048
"""Smaller pages are merged, since each page costs some kilobytes and a step in every query."""

MAX_UNMERGED_PAGES = 48

ARCHIVE_DIVISOR = 4
"""The archive holds at most the history limit divided by this."""

CHUNK_ROWS = 32_768
"""Latest records are copied and saved in chunks of this size, to avoid a second full copy in memory."""


class RecordPage(NamedTuple):
    """Records with consecutive ids. `missed_count` is the number evicted between the reader's cursor and them."""

    first_id: int
    records: pl.DataFrame
    missed_count: int = 0

    @property
    def last_id(self) -> int:
        return self.first_id + self.records.height - 1


class RecordHistory(Frozen):
    """An immutable record history, so any thread can read it while the stream continues.

    The cost of appending does not depend on the key count: `latest` is updated only by compaction, and lookups also
    scan the pages after `compacted_id`.
    """

    last_id: int = 0
    pages: tuple[RecordPage, ...] = ()
    unmerged_page_count: int = 0
    """Pages appended since small pages were last merged."""

    latest: pl.DataFrame | None = None
    """Each key's last record up to `compacted_id`."""

    compacted_id: int = 0
    deleted_keys: dict[Key, int] | None = None
    """For each key deleted since the last compaction, the id up to which its records are deleted."""

    archive: pl.DataFrame | None = None
    """Evicted records of low-rate keys, oldest first, with their ids in ID_COLUMN."""

    def append_records(self, records: pl.DataFrame) -> RecordHistory:
        if not records.height:
            return self
        pages, page_count = (*self.pages, RecordPage(self.last_id + 1, records)), self.unmerged_page_count + 1
        if page_count >= MAX_UNMERGED_PAGES:
            pages, page_count = _merge_small_pages(pages), 0
        return replace(
            self, last_id=self.last_id + records.height, pages=pages, unmerged_page_count=page_count
        )

    def cast_times(self, time_type: pl.DataType) -> RecordHistory:
        pages = tuple(page._replace(records=cast_times(page.records, time_type)) for page in self.pages)
        latest, archive = (
            None if x is None else cast_times(x, time_type) for x in (self.latest, self.archive)
        )
        return replace(self, pages=pages, latest=latest, archive=archive)

    def delete_keys(self, keys: Sequence[Key]) -> RecordHistory:
        return (
            replace(self, deleted_keys=(self.deleted_keys or {}) | dict.fromkeys(keys, self.last_id))
            if keys
            else self
        )

    def needs_compaction(self, limit: int) -> bool:
        """Whether enough records or deletions have accumulated to amortize a compaction."""
        key_count = 0 if self.latest is None else self.latest.height
        threshold = max(self._get_retained_count(limit), key_count // 4, 100)
        return self.last_id - self.compacted_id + 8 * len(self.deleted_keys or ()) > threshold

    def _get_retained_count(self, limit: int) -> int:
        if not self.pages:
            return limit
        sample = self.pages[-1].records
        return int(limit * min(HISTORY_BYTES_PER_RECORD * sample.height / sample.estimated_size(), 1.0))

    def compact_incrementally(self, limit: int) -> Iterator[RecordHistory]:
        """Yield equivalent histories. The last has `latest` up to date and no page beyond `limit` records.

        Each releases one chunk of the previous history, provided that the caller drops its reference.
        """
        recent, latest, archive = self._get_uncompacted_records(), self.latest, self.archive
        deleted_keys, retained_count = list(self.deleted_keys or ()), self._get_retained_count(limit)
        last_id, page_count = self.last_id, self.unmerged_page_count
        evicted_pages = [page for page in self.pages if page.last_id <= last_id - retained_count]
        pages, chunks = self.pages[len(evicted_pages) :], []
        if recent is not None:
            is_last = recent["key"].is_last_distinct()
            recent = recent if is_last.all() else recent.filter(is_last)
        if latest is not None:
            is_stale = _match_keys(latest, deleted_keys)
            if recent is not None:
                is_stale |= _match_keys(latest, recent["key"])
            without_latest = replace(self, latest=None)
            del self
            for start in _get_chunk_offsets(is_stale):
                chunks.append(
                    _copy_buffers(latest[:CHUNK_ROWS].filter(~is_stale[start : start + CHUNK_ROWS]))
                )
                latest = latest[CHUNK_ROWS:]
                yield replace(without_latest, latest=pl.concat([*chunks, latest]))
        if recent is not None:
            chunks += map(_copy_buffers, split_chunks(recent))
        latest = pl.concat(chunks) if chunks else None
        if evicted_pages and pages and latest is not None:
            archive = _update_archive(
                archive, evicted_pages, pages, latest["key"], retained_count // ARCHIVE_DIVISOR
            )
        yield RecordHistory(last_id, pages, page_count, latest, last_id, archive=archive)

    def get_latest_records(self, keys: Sequence[Key]) -> pl.DataFrame:
        """The last record of each of `keys` that has one, in any order. Silence alerts are excluded."""
        live_keys = [key for key in keys if key not in self.deleted_keys] if self.deleted_keys else keys
        parts = [
            records.filter(_match_keys(records, selection))
            for records, selection in ((self.latest, live_keys), (self._get_uncompacted_records(), keys))
            if records is not None
        ]
        records = pl.concat(parts) if parts else pl.DataFrame(schema={"key": pl.String})
        return records.filter(records["key"].is_last_distinct())

    def _get_uncompacted_records(self) -> pl.DataFrame | None:
        """The records after `compacted_id` that can be a key's latest."""
        if self.compacted_id == self.last_id:
            return None
        recent = self.read_page(self.compacted_id, self.last_id).records
        selection = recent["value"].is_not_null()  # unlike a silence alert or a withdrawal
        if self.deleted_keys:
            deleted_ids = recent["key"].replace_strict(self.deleted_keys, default=0, return_dtype=pl.Int64)
            selection &= deleted_ids <= pl.int_range(self.compacted_id, self.last_id, eager=True)
        return recent if selection.all() else recent.filter(selection)

    def read_page(self, cursor: int, limit: int) -> RecordPage:
        """Up to `limit` records after the id `cursor`, which must be less than `last_id`."""
        first_id = max(cursor + 1, self.pages[0].first_id)
        parts, end = [], first_id + limit
        for page in self.pages[bisect_right(self.pages, first_id, key=lambda page: page.first_id) - 1 :]:
            if page.first_id >= end:
                break
            start = max(first_id - page.first_id, 0)
            is_whole_page = start == 0 and page.last_id < end
            parts.append(page.records if is_whole_page else page.records[start : end - page.first_id])
        return RecordPage(first_id, parts[0] if len(parts) == 1 else pl.concat(parts), first_id - cursor - 1)

    def get_key_records(self, key: Key, limit: int) -> pl.DataFrame:
        """The key's recent records since it was last reset, oldest first; at least its latest record."""
        latest = self.get_latest_records([key])
        if not (latest.height and self.pages):
            return latest
        records = self.read_page(0, self.last_id).records
        records = records.filter(_match_keys(records, [key]))
        if self.archive is not None:
            # After a recovery, the first page can overlap the archive.
            is_older = self.archive[ID_COLUMN] < self.pages[0].first_id
            archived = self.archive.filter(is_older & _match_keys(self.archive, [key]))
            records = pl.concat([archived.drop(ID_COLUMN), records])
        records = records.tail(limit)
        if not records.height:
            return latest
        starts = ((records["n"] == 1) & records["reason"].ne_missing(SILENT)).arg_true()
        return records[starts[-1] :] if len(starts) else records


def encode_json_array(records: pl.DataFrame) -> msgspec.Raw:
    return msgspec.Raw(b"[%b]" % b",".join(encode_json_lines(records)))


def split_chunks(records: pl.DataFrame) -> list[pl.DataFrame]:
    return [records[start : start + CHUNK_ROWS] for start in _get_chunk_offsets(records)]


def _get_chunk_offsets(rows: pl.DataFrame | pl.Series) -> range:
    """An empty table counts as one chunk, which preserves its schema."""
    return range(0, len(rows) or 1, CHUNK_ROWS)


def _match_keys(records: pl.DataFrame, keys: Sequence[Key] | pl.Series) -> pl.Series:
    if len(keys) == 1:
        return records["key"].eq_missing(keys[0])
    return records["key"].is_in(pl.Series(keys, dtype=pl.String).implode(), nulls_equal=True)


def _copy_buffers(records: pl.DataFrame) -> pl.DataFrame:
    """Filtered string columns reference the buffers of all their source tables until they are copied."""
    return records.with_columns(pl.col(pl.String) + "").rechunk()


def _update_archive(
    archive: pl.DataFrame | None,
    evicted_pages: Sequence[RecordPage],
    retained_pages: Sequence[RecordPage],
    keys: pl.Series,
    limit: int,
) -> pl.DataFrame | None:
    first_id = evicted_pages[0].first_id
    ids = pl.int_range(first_id, evicted_pages[-1].last_id + 1, eager=True).alias(ID_COLUMN)
    candidates = pl.concat(page.records for page in evicted_pages).with_columns(ids)
    if archive is not None:
        candidates = pl.concat([archive.filter(archive[ID_COLUMN] < first_id), candidates])
    retained_keys = pl.concat(page.records["key"] for page in retained_pages)
    archive = select_archived(candidates, retained_keys, keys, limit)
    return _copy_buffers(archive) if archive.height else None


def _merge_small_pages(pages: tuple[RecordPage, ...]) -> tuple[RecordPage, ...]:
    runs: list[list[RecordPage]] = []
    for page in pages:
        if (
            runs
            and page.records.height < MIN_PAGE_ROWS
            and page.first_id - runs[-1][0].first_id < MIN_PAGE_ROWS
        ):
            runs[-1].append(page)
        else:
            runs.append([page])
    return tuple(
        RecordPage(run[0].first_id, pl.concat([page.records for page in run], rechunk=True))
        if run[1:]
        else run[0]
        for run in runs
    )

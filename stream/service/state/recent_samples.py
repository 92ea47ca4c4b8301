"""Recognizes pushed samples that a sender repeats, however it batches them."""

from collections import deque
from typing import NamedTuple

import polars as pl

MAX_SAMPLE_COUNT = 500_000
CHUNK_ROWS = 16_384
IDENTITY_COLUMNS = ("key", "time", "value", "lower_bound", "upper_bound")


class FingerprintChunk(NamedTuple):
    fingerprints: pl.Series
    max_time: float


class RecentSamples:
    """The 64-bit fingerprints of a stream's last MAX_SAMPLE_COUNT samples.

    Unlike a latest timestamp for each series, this keeps the samples that are merely out of order. Polars may change
    its hash function between releases, in which case the saved fingerprints match nothing.

    Args:
        saved: The result of `to_frame`, to continue from.
    """

    def __init__(self, saved: pl.DataFrame | None = None) -> None:
        self._chunks = deque[FingerprintChunk]()
        if saved is not None:
            self._chunks.extend(map(FingerprintChunk, saved["fingerprints"], saved["max_time"], strict=True))

    def to_frame(self) -> pl.DataFrame:
        schema = {"fingerprints": pl.List(pl.UInt64), "max_time": pl.Float64()}
        return pl.DataFrame({name: [getattr(x, name) for x in self._chunks] for name in schema}, schema)

    def add_samples(self, events: pl.DataFrame) -> None:
        if not events.height:
            return
        chunks, fingerprints, max_time = self._chunks, _hash_samples(events), _get_times(events).max()
        assert isinstance(max_time, int | float)
        if chunks and len(chunks[-1].fingerprints) < CHUNK_ROWS:
            last = chunks.pop()
            fingerprints = pl.concat([last.fingerprints, fingerprints], rechunk=True)
            max_time = max(last.max_time, max_time)
        chunks.append(FingerprintChunk(fingerprints, float(max_time)))
        while sum(len(chunk.fingerprints) for chunk in chunks) - len(chunks[0][0]) >= MAX_SAMPLE_COUNT:
            chunks.popleft()

    def find_duplicates(self, events: pl.DataFrame) -> pl.Series:
        """Return whether each row equals a recent sample or an earlier row."""
        fingerprints, min_time = _hash_samples(events), _get_times(events).min()
        assert isinstance(min_time, int | float)
        is_duplicate = ~fingerprints.is_first_distinct()
        if candidates := [chunk.fingerprints for chunk in self._chunks if chunk.max_time >= min_time]:
            # `is_in` builds a hash table of its argument, so the smaller side goes there.
            recent = pl.concat(candidates)
            if (is_repeated := recent.is_in(fingerprints.implode())).any():
                is_duplicate |= fingerprints.is_in(recent.filter(is_repeated).implode())
        return is_duplicate


def _hash_samples(events: pl.DataFrame) -> pl.Series:
    names = events.columns
    return pl.DataFrame([events[name] for name in IDENTITY_COLUMNS if name in names]).hash_rows()


def _get_times(events: pl.DataFrame) -> pl.Series:
    return events["time"].to_physical()

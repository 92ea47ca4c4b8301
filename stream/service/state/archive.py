"""Keeps the history of low-rate keys, whose records a high-rate key would otherwise evict."""

import polars as pl

ID_COLUMN = "record_id"
MIN_QUOTA, MAX_QUOTA = 10, 2048
"""Records per key. With so many keys that the quota is below the minimum, archiving is not worth its cost."""


def select_archived(
    candidates: pl.DataFrame, retained_keys: pl.Series, keys: pl.Series, limit: int
) -> pl.DataFrame:
    """Select the latest `candidates` of each key that has less than its quota among the retained records.

    Args:
        candidates: Evicted records, oldest first.
        retained_keys: The key of each record that has not been evicted.
        keys: The keys that exist.
        limit: The maximum number of records to select, which the keys share equally.
    """
    quota = min(limit // max(len(keys), 1), MAX_QUOTA)
    if quota < MIN_QUOTA:
        return candidates.clear()
    counts = keys.to_frame().join(retained_keys.value_counts(), on="key", how="left", nulls_equal=True)
    deficits = counts.select("key", deficit=quota - pl.col("count").fill_null(0).cast(pl.Int64)).filter(
        pl.col("deficit") > 0
    )
    if deficits.is_empty():
        return candidates.clear()
    rows = (
        candidates.select("key")
        .with_row_index("row")
        .join(deficits, on="key", nulls_equal=True, maintain_order="left")
        .filter(pl.col("row").cum_count(reverse=True).over("key") <= pl.col("deficit"))
    )
    return candidates[rows["row"]]

"""The labels of each key."""

from collections.abc import Callable, Iterable

lazy import polars as pl

from stream.core.event import Key
from stream.core.labels import decode_labels

MIN_PRUNED_COUNT = 1024
MIN_DEDUPLICATED_ROWS = 1024


class KeyLabels:
    """Maps each key to the encoded labels of its latest labelled event."""

    def __init__(self, encoded: dict[Key, str] | None = None) -> None:
        self.encoded = encoded or {}
        self._pruning_threshold = MIN_PRUNED_COUNT

    def get_labels(self, key: Key) -> dict[str, str]:
        return decode_labels(self.encoded.get(key))

    def update(self, keys: pl.Series, labels: pl.Series) -> None:
        """Store the labels of these events. A null leaves the key's labels as they are."""
        if labels.has_nulls():
            is_labelled = labels.is_not_null()
            keys, labels = keys.filter(is_labelled), labels.filter(is_labelled)
        if len(keys) > MIN_DEDUPLICATED_ROWS:
            is_last = keys.is_last_distinct()
            keys, labels = keys.filter(is_last), labels.filter(is_last)
        self.encoded.update(zip(keys.cast(pl.String).to_list(), labels.to_list(), strict=True))

    def delete_keys(self, keys: Iterable[Key]) -> None:
        for key in keys if self.encoded else ():
            self.encoded.pop(key, None)

    def prune(self, has_key_data: Callable[[Key], bool]) -> None:
        """Delete the labels of keys that no longer exist. It scans only after the count has doubled."""
        if len(self.encoded) > self._pruning_threshold:
            self.delete_keys([key for key in self.encoded if not has_key_data(key)])
            self._pruning_threshold = max(2 * len(self.encoded), MIN_PRUNED_COUNT)

    def build_column(self, keys: pl.Series) -> pl.Series:
        """Return the record field `labels` for these keys."""
        distinct_keys = keys.unique(maintain_order=True)
        encoded = pl.Series("labels", list(map(self.encoded.get, distinct_keys.to_list())), pl.String)
        labels = encoded.str.json_decode(pl.Map(pl.String, pl.String))
        if len(distinct_keys) == len(keys):
            return labels
        indices = pl.int_range(len(distinct_keys), eager=True)
        return labels.gather(keys.replace_strict(distinct_keys, indices))

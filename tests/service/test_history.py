"""`RecordHistory`, against a reference model."""

from unittest.mock import patch

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from stream.service.state.history import RecordHistory

KEYS = [None, "a", "b", "a key too long to be stored in its view"]
keys = st.lists(st.sampled_from(KEYS), min_size=1, max_size=4)
steps = st.tuples(st.sampled_from(["add", "add many", "silence", "delete", "compact"]), keys)


@patch("stream.service.state.history.CHUNK_ROWS", 2)
@given(st.lists(steps, max_size=12))
def test_record_history_matches_a_reference_model(steps):
    history, latest, count = RecordHistory(), {}, 0
    for action, step_keys in steps:
        if action == "compact":
            *intermediates, history = history.compact_incrementally(limit=10)
            for intermediate in intermediates:
                assert {row[0]: row[1] for row in intermediate.get_latest_records(KEYS).iter_rows()} == latest
        elif action == "delete":
            history = history.delete_keys(step_keys)
            latest = {key: n for key, n in latest.items() if key not in step_keys}
        else:
            for _ in range(25 if action == "add many" else 1):
                ids, reason = (
                    range(count + 1, count + 1 + len(step_keys)),
                    "silent" if action == "silence" else None,
                )
                table = {"key": step_keys, "n": ids, "reason": [reason] * len(step_keys)}
                schema = {"key": pl.String, "n": pl.Int64, "reason": pl.String}
                records = pl.DataFrame(table, schema).with_columns(
                    value=pl.lit(None if reason else 1.0, pl.Float64)
                )
                history, count = history.append_records(records), ids[-1]
                latest |= {} if reason else dict(zip(step_keys, ids, strict=True))
        assert {row[0]: row[1] for row in history.get_latest_records(KEYS).iter_rows()} == latest
        assert history.get_latest_records([None]).height == (None in latest)
        for cursor in {0, count // 2, count - 1} if count else ():
            page = history.read_page(cursor, 7)
            assert page.first_id == cursor + 1 + page.missed_count <= max(cursor + 1, count - 9)
            assert page.records["n"].to_list() == list(
                range(page.first_id, min(page.first_id + 7, count + 1))
            )


def test_record_history_keeps_a_low_rate_key_beside_a_high_rate_one():
    history, counts = RecordHistory(), {"busy": 0, None: 0}
    for _ in range(130):
        for key, count in (("busy", 2100), (None, 1)):
            numbers = range(counts[key] + 1, counts[key] + count + 1)
            counts[key] += count
            schema = {"key": pl.String, "n": pl.Int64, "reason": pl.String}
            records = pl.DataFrame({"key": key, "n": numbers, "reason": None}, schema)
            history = history.append_records(records.with_columns(value=1.0))
        *_, history = history.compact_incrementally(limit=1000)
    # A quarter of the limit, shared between two keys.
    assert history.get_key_records(None, 1000)["n"].to_list() == list(range(6, 131))
    assert history.archive.height < 125 and sum(page.records.height for page in history.pages) < 3100

"""Every front end gives the records of `stream.replay`, bit for bit."""

from datetime import datetime
from functools import cache

import pytest

from stream import families
from tests.parity import front_ends
from tests.parity.cases import CASES, FAMILY_CASES
from tests.service.conftest import server  # noqa: F401
from tests.spark.cluster import start_session, to_polars, to_spark
from tests.spark.conftest import require_spark
from tests.support import flatten_result


def select_cases(excluding=()):
    """`excluding` names the options that a front end does not support."""
    names = [name for name, case in CASES.items() if case.options.keys().isdisjoint(excluding)]
    return pytest.mark.parametrize("name", names)


def normalize_records(records):
    """Removes the differences between JSON and tables. Keys are sorted, and each key's records stay in order."""
    flattened = [flatten_result(record) for record in sorted(records, key=lambda record: record["key"] or "")]
    for record in flattened:
        if isinstance(record.get(".time"), str):
            record[".time"] = datetime.fromisoformat(record[".time"])
    return flattened


@cache
def get_expected_records(name):
    records = normalize_records(front_ends.run_replay(CASES[name]))
    assert records
    return records


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    require_spark()
    settings = {"spark.sql.shuffle.partitions": "1"}
    with start_session(tmp_path_factory.mktemp("spark"), "local[1]", **settings) as session:
        yield session


def test_cases_cover_every_family():
    assert set(FAMILY_CASES) == set(families.NAMES)


@select_cases()
@pytest.mark.parametrize("run_command", [front_ends.run_replay_command, front_ends.run_watch_command])
def test_command_matches_replay(name, run_command, tmp_path):
    assert normalize_records(run_command(CASES[name], tmp_path)) == get_expected_records(name)


@select_cases(excluding=("counter", "bucket"))
def test_monitor_matches_replay(name):
    assert normalize_records(front_ends.run_monitor(CASES[name])) == get_expected_records(name)


@select_cases()
def test_service_matches_replay(name, server, tmp_path):  # noqa: F811
    # The service's input never ends, so its last bucket stays open, as in a replay that saves its state.
    expected = front_ends.run_replay(CASES[name], state=tmp_path / "state")
    actual = front_ends.run_service(CASES[name], server.client, f"parity-{name}")
    assert normalize_records(actual) == normalize_records(expected) != []


@select_cases(excluding=("silence", "expire"))
def test_spark_matches_replay(name, spark):
    from stream.spark import replay

    case = CASES[name]
    records = to_polars(replay(to_spark(spark, case.events), case.model, **case.columns, **case.options))
    assert normalize_records(records.sort("n").to_dicts()) == get_expected_records(name)

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import stream
from tests.spark.cases import make_events
from tests.spark.cluster import assert_records_equal, read_files, run_stream, to_polars, write_files
from tests.spark.crashing import MODEL, OPTIONS, inject_crash, replay_source
from tests.support import ROOT

EVENTS = make_events(rows=300)
EXPECTED = stream.replay(EVENTS, MODEL, **OPTIONS)
IN_SECOND_FILE = EXPECTED["n"][:100].max() + 1

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the executor is found through /proc")


@pytest.fixture
def directory(tmp_path):
    write_files(tmp_path / "events", EVENTS.iter_slices(100))
    return tmp_path


def test_streaming_query_survives_driver_and_executor_kills(spark, directory):
    command = [sys.executable, "-m", "tests.spark.crashing", str(directory), str(IN_SECOND_FILE)]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as driver:
        try:
            assert driver.wait(timeout=300) == -signal.SIGKILL
        finally:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)  # its executor, which would take a while to notice
    shutil.rmtree((directory / "logs").read_text(), ignore_errors=True)
    assert spark.read.parquet(str(directory / "records")).count() == 100

    records = replay_source(read_files(spark, directory / "events"))
    actual = run_stream(inject_crash(records, EXPECTED["n"].max(), directory / "crashed again"), directory)
    assert (directory / "crashed again").exists()
    assert_records_equal(actual, EXPECTED)


def test_batch_job_survives_an_executor_kill(spark, directory):
    records = replay_source(spark.read.parquet(str(directory / "events")))
    actual = to_polars(inject_crash(records, IN_SECOND_FILE, directory / "crashed"))
    assert (directory / "crashed").exists()
    assert_records_equal(actual, EXPECTED)

"""A job that kills one of its own processes part of the way through. As a program, it kills its driver."""

import os
import signal
import sys
from pathlib import Path

import stream
from tests.spark.cluster import get_log_directory, read_files, run_stream, start_session

MODEL = stream.model("normal", half_life=20)
OPTIONS = {"value": "real", "key": "host", "time": "at"}


def replay_source(source):
    from stream.spark import replay

    return replay(source, MODEL, hash_buckets=4, **OPTIONS)


def inject_crash(records, at_n, marker, driver=()):
    """Once, when the record numbered `at_n` has been made and is not yet committed, kill the driver or else
    the executor that made it."""

    def crash(batches):
        for batch in batches:
            if at_n in batch["n"].to_pylist():
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    pass
                else:
                    # The executor starts a Python daemon, which forks this worker.
                    daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
                    for process in driver or [int(daemon.rpartition(")")[2].split()[1])]:
                        os.kill(process, signal.SIGKILL)
                    os._exit(1)
            yield batch

    return records.mapInArrow(crash, records.schema)


if __name__ == "__main__":
    directory, at_n = Path(sys.argv[1]), int(sys.argv[2])
    with start_session(directory / "scratch", "local-cluster[1,1,1024]") as spark:
        (directory / "logs").write_text(str(get_log_directory(spark)))
        driver = (os.getpid(), spark.sparkContext._gateway.proc.pid)
        records = replay_source(read_files(spark, directory / "events"))
        run_stream(inject_crash(records, at_n, directory / "crashed", driver), directory)

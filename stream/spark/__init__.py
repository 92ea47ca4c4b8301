"""The same engine on Apache Spark, for batch and streaming DataFrames."""

import os
from importlib.util import find_spec

if _absent := [name for name in ("pyspark", "pyarrow", "pandas") if find_spec(name) is None]:
    raise ModuleNotFoundError(
        f'stream.spark needs {_absent[0]}; in a clone of bayes-stream, run: pip install ".[spark]"',
        name=_absent[0],
    )

from pyspark import TaskContext

if (
    _task := TaskContext.get()
):  # Polars reads this when it is imported, and the other cores have tasks of their own
    os.environ.setdefault("POLARS_MAX_THREADS", str(_task.cpus()))

from stream.spark.api import posteriors, replay
from stream.spark.tally import Tally

__all__ = ["Tally", "posteriors", "replay"]

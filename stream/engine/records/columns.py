"""Which results the row loop writes, and to which columns of the output block."""

from math import nan
from typing import Any

from stream.core.frozen import Frozen
from stream.engine.records.output_block import write_result
from stream.engine.records.values import NO_COLUMN, ValueRequest


class SummaryColumns(Frozen):
    """The first column of each part of a distribution's summary, or NO_COLUMN."""

    is_requested: bool = False
    proper: int = NO_COLUMN
    params: int = NO_COLUMN
    mean: int = NO_COLUMN
    sd: int = NO_COLUMN
    bounds: int = NO_COLUMN
    median: int = NO_COLUMN
    fields: int = NO_COLUMN
    """Every field of the distribution, from which it can be reconstructed."""

    def write_summary(self, output: Any, row: int, distribution: Any, tail: float) -> None:
        if self.proper > NO_COLUMN:
            write_result(output, self.proper, row, 1.0 if distribution.proper else nan)
        if self.params > NO_COLUMN:
            write_result(output, self.params, row, distribution.param_values)
        if self.mean > NO_COLUMN:
            write_result(output, self.mean, row, distribution.mean)
        if self.sd > NO_COLUMN:
            write_result(output, self.sd, row, distribution.sd)
        if self.bounds > NO_COLUMN:
            write_result(output, self.bounds, row, distribution.bounds(tail))
        if self.median > NO_COLUMN:
            write_result(output, self.median, row, distribution.quantile(0.5))
        if self.fields > NO_COLUMN:
            write_result(output, self.fields, row, distribution)


class OutputColumns(Frozen):
    """The results to compute for each event, and the columns to write them to."""

    tail: float
    values: ValueRequest
    posterior: SummaryColumns
    predictive: SummaryColumns
    forecast: SummaryColumns
    """The predictive from before the event, on every row."""

    expected: SummaryColumns
    """The same predictive, only on rows that open an anomaly."""

    previous_activity: int = NO_COLUMN
    """Two columns: the key's last-seen time and its event count, before the event."""

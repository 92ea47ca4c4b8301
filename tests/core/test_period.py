import pytest

import stream
from stream.core.timestamps import Period


@pytest.mark.parametrize("options", [{"half_life": "1M"}, {"window": "3M"}, {"silence": "1 M"}])
def test_period_rejects_capital_m_as_ambiguous(options):
    with pytest.raises(stream.UsageError, match="is ambiguous"):
        stream.Monitor("poisson", **options)


@pytest.mark.parametrize(("text", "seconds"), [("1m", 60), ("1H30M", 5400), ("500MS", 0.5), ("2D", 172800)])
def test_period_reads_unambiguous_units_in_either_case(text, seconds):
    assert Period.parse(text).length == seconds

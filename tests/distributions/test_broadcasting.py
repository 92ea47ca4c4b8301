import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import stream
from stream.distributions import Beta, Dirichlet, NormalInverseGamma, Poisson

CASES = [
    (Beta(2.0, 5.0), stats.beta(2, 5)),
    (Poisson(0.7), stats.poisson(0.7)),
    (NormalInverseGamma(1.0, 2.0, 3.0, 6.0), stats.t(6, 1, 1)),
]


@pytest.mark.parametrize(("distribution", "reference"), CASES)
@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series, pl.Series])
def test_distribution_methods_accept_arrays(distribution, reference, container):
    values, probabilities = [0.0, 0.25, 1.0, 3.0], [0.1, 0.5, 0.99]
    log_density = reference.logpmf if distribution.discrete else reference.logpdf
    assert distribution.cdf(container(values)) == pytest.approx(reference.cdf(values))
    assert distribution.above(container(values)) == pytest.approx(reference.sf(values))
    assert distribution.log_density(container(values)) == pytest.approx(log_density(values))
    assert distribution.quantile(container(probabilities)) == pytest.approx(reference.ppf(probabilities))


def test_distribution_methods_keep_array_shape():
    assert Beta(2.0, 5.0).cdf(np.full((2, 3), 0.5)).shape == (2, 3)
    assert Beta(2.0, 5.0).quantile([]).shape == (0,)


def test_record_summary_accepts_arrays():
    posterior = stream.Monitor("bernoulli").observe(1).posterior
    assert posterior.cdf([0.2, 0.9]) == pytest.approx(stats.beta(1.5, 0.5).cdf([0.2, 0.9]))


def test_vector_distribution_reads_array_as_one_value():
    dirichlet = Dirichlet((2.0, 3.0))
    assert dirichlet.log_density([0.4, 0.6]) == pytest.approx(stats.beta(2, 3).logpdf(0.4))
    assert dirichlet.quantile([0.1, 0.5, 0.9])[:, 0] == pytest.approx(stats.beta(2, 3).ppf([0.1, 0.5, 0.9]))


@pytest.mark.parametrize("p", [95, -0.1, 1.1, [0.5, 95]])
@pytest.mark.parametrize("distribution", [case[0] for case in CASES])
def test_quantile_rejects_p_outside_unit_interval(distribution, p):
    with pytest.raises(stream.UsageError, match=r"p must be in \[0, 1\]"):
        distribution.quantile(p)

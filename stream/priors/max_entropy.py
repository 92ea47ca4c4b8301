"""The maximum-entropy distributions that have closed forms."""

from math import exp, inf, log, sqrt

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.validation import require_finite
from stream.distributions.beta import Beta
from stream.distributions.gamma import Gamma
from stream.distributions.normal import Normal
from stream.distributions.numerics import digamma
from stream.distributions.numerics.gamma import log_minus_digamma
from stream.distributions.pareto import Pareto
from stream.distributions.uniform import Uniform
from stream.priors.root_finding import find_positive_root
from stream.priors.transforms import TransformedDistribution, make_shift

CONSTRAINT_NAMES = ("mean", "variance", "sd", "mean_log", "mean_log_complement")
SUPPORTED_FORMS = (
    "two finite ends alone; a finite low end and a mean; a mean and a variance with no ends; "
    "0 to infinity with mean and mean_log; a positive low end with mean_log; "
    "0 to 1 with mean_log and mean_log_complement"
)
NO_SOLUTION_MESSAGE = "the constraints are too extreme to solve"


def maximum_entropy(
    low: float = -inf,
    high: float = inf,
    *,
    mean: float | None = None,
    variance: float | None = None,
    sd: float | None = None,
    mean_log: float | None = None,
    mean_log_complement: float | None = None,
) -> Distribution:
    """Return the maximum-entropy distribution on a range, subject to the given expectations.

    Args:
        low: The lower bound of the support.
        high: The upper bound of the support.
        mean: The mean of x.
        variance: The variance of x.
        sd: The standard deviation, as an alternative to `variance`.
        mean_log: The mean of log(x).
        mean_log_complement: The mean of log(1 - x).

    >>> maximum_entropy(0, inf, mean=4)
    Gamma(shape=1.0, rate=0.25)
    """
    low = -inf if low == -inf else require_finite(low, "low")
    high = inf if high == inf else require_finite(high, "high", low)
    if variance is not None:
        if sd is not None:
            raise UsageError("variance and sd cannot both be given")
        sd = sqrt(require_finite(variance, "variance", 0.0))
    constraints = {"mean": mean, "sd": sd, "mean_log": mean_log, "mean_log_complement": mean_log_complement}
    given = {name for name, number in constraints.items() if number is not None}
    if not given and high - low < inf:
        return Beta(1.0, 1.0) if (low, high) == (0.0, 1.0) else _shift_distribution(low, Uniform(high - low))
    if given == {"mean"} and low > -inf and high == inf:
        return _shift_distribution(low, Gamma(1.0, 1.0 / (require_finite(mean, "mean", low) - low)))
    if given == {"mean", "sd"} and (low, high) == (-inf, inf):
        return Normal(require_finite(mean, "mean"), require_finite(sd, "sd", 0.0))
    if given == {"mean", "mean_log"} and (low, high) == (0.0, inf):
        return _solve_gamma(require_finite(mean, "mean", 0.0), require_finite(mean_log, "mean_log"))
    if given == {"mean_log"} and low > 0.0 and high == inf:
        return Pareto(1.0 / (require_finite(mean_log, "mean_log", log(low)) - log(low)), low)
    if given == {"mean_log", "mean_log_complement"} and (low, high) == (0.0, 1.0):
        return _solve_beta(
            require_finite(mean_log, "mean_log", below=0.0),
            require_finite(mean_log_complement, "mean_log_complement", below=0.0),
        )
    raise UsageError(
        f"maximum entropy from {low:g} to {high:g} given {' and '.join(sorted(given)) or 'nothing'} "
        f"has no closed form, or no solution. The forms are: {SUPPORTED_FORMS}"
    )


def _shift_distribution(low: float, distribution: Distribution) -> Distribution:
    return TransformedDistribution(distribution, make_shift(low)) if low else distribution


def _solve_gamma(mean: float, mean_log: float) -> Gamma:
    log_gap = log(mean) - mean_log
    if not log_gap > 0.0:
        raise UsageError(f"impossible constraints: mean_log must be below the log of the mean, {log(mean):g}")
    shape = find_positive_root(lambda shape: log_gap - log_minus_digamma(shape), NO_SOLUTION_MESSAGE)
    return Gamma(shape, shape / mean)


def _solve_beta(mean_log: float, mean_log_complement: float) -> Beta:
    if not exp(mean_log) + exp(mean_log_complement) < 1.0:
        raise UsageError("impossible constraints: exp(mean_log) + exp(mean_log_complement) must be below 1")

    def solve_parameters(total: float) -> list[float]:
        """The parameters that meet the constraints if their sum inside the digamma function is `total`."""
        targets = (digamma(total) + mean_log, digamma(total) + mean_log_complement)
        return [find_positive_root(lambda x: digamma(x) - target, NO_SOLUTION_MESSAGE) for target in targets]  # noqa: B023

    return Beta(
        *solve_parameters(
            find_positive_root(lambda total: 1.0 - sum(solve_parameters(total)) / total, NO_SOLUTION_MESSAGE)
        )
    )

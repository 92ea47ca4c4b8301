"""Prior elicitation: conjugate priors from an interval or a mean for the main parameter.

The rules are selected by the class of the prior, so they also apply to a new family with a beta or gamma prior.
"""

from collections.abc import Mapping, Sequence
from math import fsum, inf, isclose, log, log1p, sqrt
from typing import Any

from stream.core.distribution import Distribution, get_tail_probability
from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.updater import Updater
from stream.core.validation import require_finite
from stream.core.values import format_value
from stream.distributions.beta import Beta
from stream.distributions.gamma import Gamma
from stream.distributions.hurdle import BetaNormalInverseGamma
from stream.distributions.inverse_gamma import InverseGamma
from stream.distributions.normal import Normal
from stream.distributions.normal_inverse_gamma import NormalInverseGamma
from stream.distributions.pareto import Pareto
from stream.distributions.student_t import StudentT
from stream.families.bernoulli import BernoulliModel
from stream.families.inspection import parse_parameters, require_family
from stream.priors.root_finding import find_positive_root

PARAMETER_RANGES: dict[type, tuple[float, float]] = {
    Beta: (0.0, 1.0),
    Gamma: (0.0, inf),
    InverseGamma: (0.0, inf),
    Pareto: (0.0, inf),
    Normal: (-inf, inf),
    NormalInverseGamma: (-inf, inf),
}
"""The priors of a single main parameter, and its possible values."""

NO_SOLUTION_MESSAGE = "no conjugate prior is as wide, or as narrow, as the given constraints"


def from_interval(
    model: Updater[Any], low: float | None, high: float, level: float = 0.95, *, spread: float | None = None
) -> Any:
    """Return the prior under which the main parameter lies between `low` and `high` with probability `level`.

    The tails are equal, unless a bound is also a bound of the parameter's range.

    Args:
        model: A model with one main parameter.
        low: The lower bound. None stands for 0, for a probability or a rate.
        high: The upper bound.
        level: The probability between the bounds.
        spread: If the variance is unknown too, an estimate of the data's sd. It counts as two events.

    >>> import stream
    >>> [round(end, 9) for end in from_interval(stream.model("bernoulli"), 0.01, 0.05, 0.9).interval(0.9)]
    [0.01, 0.05]
    """
    family = require_family(model, "a prior from an interval")
    prior_class, tail = type(family.prior), get_tail_probability(require_finite(level, "level"))
    if isinstance(family.prior, BetaNormalInverseGamma):
        return family.prior.replace_main(from_interval(BernoulliModel(), low, high, level, spread=spread))
    if prior_class not in PARAMETER_RANGES:
        raise UsageError(
            f"{family.name} has several parameters, so give a mean and a strength, not an interval"
        )
    min_value, max_value = PARAMETER_RANGES[prior_class]
    if low is None and min_value == -inf:
        raise UsageError(f"an interval for {family.name} requires both low and high")
    low, high = (
        min_value if low is None else require_finite(low, "low"),
        require_finite(high, "high"),
    )
    if not min_value <= low < high <= max_value or (low, high) == (min_value, max_value):
        raise UsageError(
            f"low must be below high, and both inside {min_value:g} to {max_value:g}, got {low:g} and {high:g}"
        )
    if tail < 1e-12 or tail > 0.4999:
        raise UsageError(f"level must be between 0.0002 and 1 - 2e-12, got {level!r}")
    spread = _validate_spread(spread, prior_class is NormalInverseGamma)
    midpoint, half_width = 0.5 * (low + high), 0.5 * (high - low)
    prior: Distribution
    if prior_class is Normal:
        prior = Normal(midpoint, half_width / Normal(0.0, 1.0).bounds(tail)[1])
    elif prior_class is NormalInverseGamma:
        prior = _make_normal_inverse_gamma(
            midpoint, half_width / StudentT(2.0, 0.0, 1.0).bounds(tail)[1], spread, 1.0
        )
    elif prior_class is Beta:
        prior = _fit_beta_to_interval(low, high, tail)
    elif low > 0.0:
        prior = _fit_scale_family_to_interval(prior_class, low, high, tail)
    elif prior_class is Gamma:
        prior = Gamma(1.0, -log1p(-level) / high)
    else:
        raise UsageError(f"low must be above 0 for {family.name}, got {low:g}")
    return _validate_prior(family, prior)


def from_mean(
    model: Updater[Any],
    mean: float | Sequence[float] | Mapping[Any, float],
    strength: float | None = None,
    *,
    sd: float | None = None,
    spread: float | None = None,
) -> Any:
    """Return the prior with a given mean, and either a given strength or a given sd.

    Args:
        model: A model of one family.
        mean: The main parameter's mean. For labels or counts by category, the probabilities.
        strength: The number of events that the prior is equivalent to.
        sd: The main parameter's standard deviation.
        spread: If the variance is unknown too, an estimate of the data's sd. With `strength` and no `spread`,
            the variance is estimated from the data alone.

    >>> import stream
    >>> from_mean(stream.model("poisson"), 2.5, strength=4)
    Gamma(shape=10.0, rate=4.0)
    """
    family = require_family(model, "a prior from a mean")
    if isinstance(family.prior, BetaNormalInverseGamma):
        return family.prior.replace_main(from_mean(BernoulliModel(), mean, strength, sd=sd, spread=spread))
    prior_class, posterior = type(family.prior), family.posterior(family.initial())
    if (strength is None) == (sd is None):
        raise UsageError(
            "mean requires either a strength (an equivalent number of events) or an sd, but not both"
        )
    spread = _validate_spread(spread, posterior.family.startswith("normal-inverse"))
    if prior_class in PARAMETER_RANGES:
        mean = require_finite(mean, "mean", *PARAMETER_RANGES[prior_class])
    if sd is not None:
        if prior_class not in PARAMETER_RANGES:
            raise UsageError(f"{family.name} has several parameters, so give a strength, not an sd")
        return _validate_prior(
            family,
            _match_moments(
                prior_class, require_finite(mean, "mean"), require_finite(sd, "sd", 1e-150, 1e150), spread
            ),
        )
    strength = require_finite(strength, "strength", 1e-100, 1e100)
    if posterior.family == "dirichlet":
        return family.make_prior({"alpha": _compute_concentrations(family, mean, strength)})
    if posterior.family.startswith("normal-inverse"):
        alpha = 0.0 if spread is None else 0.5 * strength
        beta = alpha * (spread or 0.0) ** 2
        return family.make_prior({"mu": mean, "kappa": strength, "alpha": alpha, "beta": beta})
    return _validate_prior(family, _match_strength(family, require_finite(mean, "mean"), strength))


def _validate_spread(value: Any, is_applicable: bool) -> float | None:
    if value is not None and not is_applicable:
        raise UsageError("spread is only for models whose variance is unknown, such as normal")
    return None if value is None else require_finite(value, "spread", 1e-75, 1e75)


def _validate_prior(family: Family[Any], prior: Distribution) -> Any:
    if not prior.proper:
        raise UsageError(NO_SOLUTION_MESSAGE)
    return family.make_prior(prior.params)


def _make_normal_inverse_gamma(
    mean: float, width: float, spread: float | None, alpha: float
) -> NormalInverseGamma:
    """`width` is the root of beta / kappa. With no spread, the prior counts as one event."""
    spread = spread or width
    if not width > 0.0:
        raise UsageError(NO_SOLUTION_MESSAGE)
    return NormalInverseGamma(mean, spread / width * (spread / width), alpha, spread * spread)


def _fit_beta_to_interval(low: float, high: float, tail: float) -> Beta:
    if high == 1.0:
        return Beta(log(2.0 * tail) / log(low), 1.0)
    if low == 0.0:
        return Beta(1.0, log(2.0 * tail) / log1p(-high))

    def fit_lower_bound(beta: float) -> Beta:
        return Beta(
            find_positive_root(lambda a: log(tail) - Beta(a, beta).log_tails(low)[0], NO_SOLUTION_MESSAGE),
            beta,
        )

    return fit_lower_bound(
        find_positive_root(lambda b: log(tail) - fit_lower_bound(b).log_tails(high)[1], NO_SOLUTION_MESSAGE)
    )


def _fit_scale_family_to_interval(prior_class: type, low: float, high: float, tail: float) -> Any:
    """The first parameter is a shape, which fixes the ratio of the ends. The second then fixes their size."""

    def compute_width_residual(shape: float) -> float:
        lower, upper = prior_class(shape, 1.0).bounds(tail)
        return log(high) - log(low) - (log(upper) - log(lower) if 0.0 < lower <= upper < inf else inf)

    shape = find_positive_root(compute_width_residual, NO_SOLUTION_MESSAGE)
    upper = prior_class(shape, 1.0).bounds(tail)[1]
    return prior_class(shape, upper / high if prior_class is Gamma else high / upper)


def _match_moments(prior_class: type, mean: float, sd: float, spread: float | None) -> Distribution:
    inverse_squared_cv = mean / sd * (mean / sd)
    if prior_class is Beta:
        total = mean * (1.0 - mean) / (sd * sd) - 1.0
        if not total > 0.0:
            max_sd = sqrt(mean * (1.0 - mean))
            raise UsageError(f"a probability with mean {mean:g} must have an sd below {max_sd:g}, got {sd:g}")
        return Beta(mean * total, (1.0 - mean) * total)
    if prior_class is Gamma:
        return Gamma(inverse_squared_cv, inverse_squared_cv / mean)
    if prior_class is InverseGamma:
        return InverseGamma(inverse_squared_cv + 2.0, mean * (inverse_squared_cv + 1.0))
    if prior_class is Pareto:
        return _make_pareto(mean, sqrt(1.0 + inverse_squared_cv))
    return Normal(mean, sd) if prior_class is Normal else _make_normal_inverse_gamma(mean, sd, spread, 2.0)


def _make_pareto(mean: float, excess: float) -> Pareto:
    return Pareto(1.0 + excess, mean * excess / (1.0 + excess))


def _match_strength(family: Family[Any], mean: float, strength: float) -> Distribution:
    """Each kind of prior grows by a known multiple of an event's Fisher information."""
    prior_class = type(family.prior)
    if prior_class is Pareto:
        return _make_pareto(mean, strength)
    unit_covariates = {name: 1.0 for name in ("trials", "exposure") if name in family.traits.covariates}
    try:
        information = strength * family.fisher(
            parse_parameters(family, mean), family.make_prediction_event(**unit_covariates)
        )
    except ArithmeticError:
        raise UsageError(NO_SOLUTION_MESSAGE) from None
    if information != information:
        raise UsageError("a strength needs the model's own sd; otherwise give the prior a mean and an sd")
    if prior_class is Beta:
        total = information * mean * (1.0 - mean)
        return Beta(mean * total, (1.0 - mean) * total)
    shape = information * mean * mean
    if prior_class is Gamma:
        return Gamma(shape, shape / mean)
    if prior_class is InverseGamma:
        return InverseGamma(1.0 + shape, mean * shape)
    return Normal(mean, 1.0 / sqrt(information))


def _compute_concentrations(family: Family[Any], mean: Any, strength: float) -> Any:
    by_label = family.traits.takes == "label"
    if not isinstance(mean, Mapping if by_label else Mapping | list | tuple):
        expected_form = "by label, such as {a=0.7,b=0.3}" if by_label else "in a list, such as [0.7,0.3]"
        raise UsageError(
            f"the mean of {family.name} must be probabilities {expected_form}, got {format_value(mean)}"
        )
    by_name = mean if isinstance(mean, Mapping) else dict(enumerate(mean))
    probabilities = {
        label: require_finite(probability, "a probability") for label, probability in by_name.items()
    }
    if not isclose(fsum(probabilities.values()), 1.0, abs_tol=1e-6) or min(probabilities.values()) < 0.0:
        raise UsageError(
            f"the mean's probabilities must be non-negative and add up to 1, got {format_value(mean)}"
        )
    if by_label:
        return {label: strength * probability for label, probability in probabilities.items() if probability}
    return [strength * probability for probability in probabilities.values()]

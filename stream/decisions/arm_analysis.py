"""From the arms' states and samples to a comparison with a decision for each arm."""

from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.frozen import replace
from stream.core.values import format_value
from stream.decisions.arm_estimates import (
    ArmEstimate,
    MeanEstimate,
    PosteriorEstimate,
    ProportionEstimate,
    QuantileEstimate,
    RateEstimate,
)
from stream.decisions.confidence_sequences import ConfidenceRegion, Decision, compute_confidence_region
from stream.decisions.e_values import compute_e_value, has_e_value
from stream.decisions.model_checks import MIN_UNSAMPLED_COUNT_EVENTS, find_misfit
from stream.decisions.options import ComparisonSettings, Statistic
from stream.decisions.posterior_comparison import compare, select_baseline
from stream.decisions.prediction import draw_parameters
from stream.decisions.quantities import (
    describes_data,
    evaluate_statistic,
    get_quantity_posterior,
    is_main_parameter,
)
from stream.decisions.results import Comparison
from stream.decisions.sample_estimates import estimate_means
from stream.decisions.samples import ArmData, get_samples
from stream.distributions import Normal
from stream.distributions.joint import Joint
from stream.families.binomial import BinomialModel
from stream.families.inspection import find_family, get_parameter_names, is_logarithmic
from stream.families.trials import BinomialStatistics

IMPROPER_POSTERIOR = Normal(0.0, inf)


class ArmAnalysis:
    """The arms of one metric at one instant. Each result is computed when it is first read.

    Posteriors come from the model wherever it describes the compared quantity. Decisions come from the samples
    wherever there are any, so that they do not depend on the model's likelihood.

    Args:
        model: The model of the arms' states, or None.
        arms: The data by arm, in the order of the result.
        settings: The parsed options.
        misfit: A misfit of `model` that the caller has already found.
        sampled_fraction: The fraction of the events that the samples cover, if only the most recent were kept.
    """

    def __init__(
        self,
        model: Any,
        arms: Mapping[str, ArmData],
        settings: ComparisonSettings,
        misfit: str | None = None,
        sampled_fraction: float = 1.0,
    ) -> None:
        self._model, self._arms, self._settings = model, arms, settings
        self._known_misfit, self._sampled_fraction = misfit, sampled_fraction
        self._family = find_family(model)
        self._samples = get_samples(arms)
        # Moments and ranks do not describe data that are censored or have their own sd, nor a model that forgets.
        self._has_usable_samples = model is None or (
            isinstance(model, Family)
            and "sd" not in model.traits.covariates
            and not any(sample.is_censored for sample in self._samples.values())
            and (bool(self._samples) or not any(arm.event_count for arm in arms.values()))
        )
        self.statistic = self._select_statistic()

    def _select_statistic(self) -> Statistic:
        family, statistic = self._family, self._settings.statistic
        is_available = self._has_usable_samples or describes_data(family)
        if self._settings.covariates and not self._has_usable_samples:
            raise UsageError("covariates require individual events, with no forgetting, sd or censoring")
        if statistic is None:
            has_fixed_mean = family is not None and family.name == "normal-known-mean"
            return Statistic("mean" if is_available and not has_fixed_mean else "parameter")
        if statistic.name == "parameter" and self._model is None:
            raise UsageError("statistic=parameter requires a model, such as normal or poisson")
        if statistic.name != "parameter" and not is_available:
            raise UsageError(
                f"statistic={statistic.name} cannot be derived from this model's state; use parameter"
            )
        if statistic.probability and not all(
            sample.has_unit_denominators for sample in self._samples.values()
        ):
            raise UsageError(f"statistic={statistic.name} requires single values, without trials or exposure")
        return statistic

    @cached_property
    def _has_sample_posteriors(self) -> bool:
        """Whether the compared quantity's posteriors come from the samples instead of the model."""
        return self._model is None or (
            self._has_usable_samples
            and self.statistic.name != "parameter"
            and bool(
                self._settings.covariates or self.statistic.probability or not describes_data(self._family)
            )
        )

    @cached_property
    def _has_sample_decisions(self) -> bool:
        is_mean = self.statistic.name == "mean" or is_main_parameter(self._family, Statistic("mean"))
        return self._has_sample_posteriors or (
            self._has_usable_samples and is_mean and self._sampled_fraction == 1.0
        )

    @cached_property
    def misfit(self) -> str | None:
        """How the model contradicts the data, if it does."""
        return self._known_misfit or (
            find_misfit(self._model, self._arms) if isinstance(self._model, Family) else None
        )

    @cached_property
    def _estimates(self) -> dict[str, ArmEstimate]:
        """The estimate of each arm that has one."""
        if not self._has_sample_decisions:
            return self._estimate_from_states() if isinstance(self._model, Family) else {}
        if probability := self.statistic.probability:
            return {
                key: QuantileEstimate(sample.weight, probability, sample.sketch)
                for key, sample in self._samples.items()
                if sample.sketch
            }
        is_poisson = self._family is not None and self._family.name == "poisson"
        return estimate_means(self._samples, is_poisson) if self._samples else {}

    def _estimate_from_states(self) -> dict[str, ArmEstimate]:
        family = replace(self._model, prior=self._model.priors.get("jeffreys", self._model.prior))
        is_parameter = is_main_parameter(family, self.statistic)
        estimates: dict[str, ArmEstimate] = {}
        for key, arm in self._arms.items():
            state, posterior = arm.state, family.posterior(arm.state)
            if is_parameter and family.name in ("bernoulli", "binomial"):
                estimates[key] = ProportionEstimate(state.successes + state.failures, state.successes)
            elif is_parameter and family.name == "poisson" and posterior.proper:
                if state.exposure != arm.event_count or arm.event_count >= MIN_UNSAMPLED_COUNT_EVENTS:
                    estimates[key] = RateEstimate(state.events + 1.0, state.events, state.exposure)
            elif (distribution := get_quantity_posterior(family, posterior, self.statistic)).proper:
                is_approximated = isinstance(posterior, Joint) and not is_parameter
                estimates[key] = PosteriorEstimate(arm.event_count, distribution, is_approximated)
        return estimates

    def _get_reported_posterior(self, key: str) -> Distribution:
        """A model that misfits may misstate the quantity by any amount, so the samples replace it."""
        if self.misfit and self._has_sample_decisions and self.statistic.name != "parameter":
            return self._estimates[key].posterior if key in self._estimates else IMPROPER_POSTERIOR
        return self._get_quantity_posterior(key)

    def _get_quantity_posterior(self, key: str) -> Distribution:
        if not self._has_sample_posteriors:
            return get_quantity_posterior(
                self._family, self._model.posterior(self._arms[key].state), self.statistic
            )
        if key in self._estimates:
            return self._estimates[key].posterior
        return ProportionEstimate(0.0, 0.0).posterior if self._are_proportions else IMPROPER_POSTERIOR

    @property
    def _are_proportions(self) -> bool:
        return isinstance(next(iter(self._estimates.values()), None), ProportionEstimate)

    @cached_property
    def _regions(self) -> dict[str, ConfidenceRegion | None]:
        """The confidence region of each arm but the baseline. The error rate is split by Bonferroni's rule."""
        settings, estimates = self._settings, {} if self.misfit else self._estimates
        baseline = select_baseline(list(self._arms), settings.baseline)
        error_rate = (1.0 - settings.level) / (max(len(self._arms) - 1, 1) * settings.metric_count)
        if self._has_sample_decisions:  # a sliding window starts a new test with each turnover
            error_rate *= self._sampled_fraction**2
        return {
            key: compute_confidence_region(estimates[key], estimates[baseline], error_rate)
            if key in estimates and baseline in estimates
            else None
            for key in self._arms
            if key != baseline
        }

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """The decision for each arm but the baseline."""
        return {
            key: region.decide(self._settings.best, self._settings.margin) if region else "inconclusive"
            for key, region in self._regions.items()
        }

    @property
    def e_value(self) -> float | None:
        """The e-value for a difference in the model's main parameter, or in a proportion if there is no model."""
        if self._model is not None:
            return (
                None
                if self.misfit
                else compute_e_value(self._model, [arm.state for arm in self._arms.values()])
            )
        if self._settings.covariates or self._sampled_fraction < 1.0:
            return None
        counts = [each for each in self._estimates.values() if isinstance(each, ProportionEstimate)]
        states = [BinomialStatistics(each.successes, each.sample_size - each.successes) for each in counts]
        return compute_e_value(BinomialModel(), states)

    def draw_quantities(self, rng: np.random.Generator) -> dict[str, float]:
        """Return one posterior draw of the compared quantity for each arm whose posterior is proper."""
        draws = {}
        for key, arm in self._arms.items():
            if self._has_sample_posteriors:
                posterior = self._get_exploration_posterior(key)
            elif not isinstance(posterior := self._model.posterior(arm.state), Joint):
                posterior = self._get_quantity_posterior(key)
            elif posterior.proper and self._family and not is_main_parameter(self._family, self.statistic):
                draws[key] = evaluate_statistic(
                    self._family, draw_parameters(posterior, 1, rng)[0], self.statistic
                )
                continue
            if posterior.proper:
                draws[key] = float(posterior.draw(1, rng)[0])
        return draws

    def _get_exploration_posterior(self, key: str) -> Distribution:
        """A mean has at least the pooled variance, or an arm that has yet to see a rare large value would starve."""
        estimate = self._estimates.get(key)
        if isinstance(estimate, MeanEstimate) and estimate.degrees_of_freedom > 0.0:
            means = [x for x in self._estimates.values() if isinstance(x, MeanEstimate) and x.variance < inf]
            weights = [each.degrees_of_freedom for each in means]
            pooled_variance = float(
                np.average([each.variance for each in means] or [inf], weights=weights or None)
            )
            return replace(estimate, variance=max(estimate.variance, pooled_variance)).posterior
        return self._get_quantity_posterior(key)

    def build_comparison(self, lifts: bool = True) -> Comparison:
        """Return the full result. `lifts=False` omits the credible intervals, which take most of the time."""
        settings = self._settings
        is_log_parameter = self.statistic.name == "parameter" and is_logarithmic(self._model)
        comparison = compare(
            {key: self._get_reported_posterior(key) for key in self._arms},
            best=settings.best,
            level=settings.level,
            baseline=settings.baseline,
            lifts=lifts,
            logarithmic=is_log_parameter,
        )
        arms = []
        for arm in comparison:
            data, region = self._arms[arm.key], self._regions.get(arm.key)
            arms.append(
                replace(
                    arm,
                    metric=settings.metric,
                    n=data.event_count,
                    posterior=arm.posterior if self._model is None else self._model.posterior(data.state),
                    decision=self.decisions.get(arm.key),
                    anytime_difference=region and region.difference,
                    anytime_lift=region.lift if region and not is_log_parameter else None,
                )
            )
        e_value = self.e_value
        return replace(
            comparison,
            arms=tuple(arms),
            metric=settings.metric,
            statistic=self.statistic.name,
            quantity=self._describe_quantity(),
            margin=settings.margin,
            misfit=self.misfit,
            e_value=e_value,
            notes=self._get_notes(e_value),
        )

    def _describe_quantity(self) -> str:
        family, metric = self._family, self._settings.metric
        subject = "the values" if metric is None else format_value(metric)
        if self.statistic.name == "parameter":
            name = get_parameter_names(family)[0] if family and type(family).mle is not Family.mle else "main"
            name = "mean logarithm" if is_logarithmic(family) else name
            return f"{name} parameter of the {f'{family.name} ' if family else ''}model of {subject}"
        samples, unit = self._samples.values(), ""
        if any(sample.has_exposure for sample in samples):
            unit = " per unit of exposure"
        elif (family and family.name == "binomial") or not all(
            sample.has_unit_denominators for sample in samples
        ):
            unit = " per trial"
        covariates = ", ".join(map(format_value, self._settings.covariates))
        return f"{self.statistic.name} of {subject}{unit}{covariates and f', adjusted for {covariates}'}"

    def _get_notes(self, e_value: float | None) -> tuple[str, ...]:
        notes = []
        if self._model is not None and not isinstance(self._model, Family):
            notes.append(
                "no e-value and no decision: they require a plain family, which forgets nothing, or no model"
            )
        elif e_value is None and has_e_value(self._model) and not self.misfit:
            notes.append("no e-value: it requires two arms with more data")
        if self._has_sample_decisions and self._sampled_fraction < 1.0:
            notes.append(
                f"only the most recent {100 * self._sampled_fraction:.3g}% of the events were compared"
            )
        return tuple(notes)

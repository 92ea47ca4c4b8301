"""Scalar special functions that stay accurate for large parameters and for tail probabilities that underflow."""

from stream.distributions.numerics.elementary import (
    exp_or_inf,
    log_complement,
    log_divergence,
    log_or_minus_inf,
)
from stream.distributions.numerics.gamma import (
    deviance,
    digamma,
    log_beta,
    log_gamma,
    log_gamma_ratio,
    stirling_error,
)
from stream.distributions.numerics.incomplete_beta import beta_log_tails, beta_log_term
from stream.distributions.numerics.incomplete_gamma import gamma_log_tails, gamma_log_term
from stream.distributions.numerics.normal import HALF_LOG_2PI, ndtri, normal_log_tails
from stream.distributions.numerics.student import (
    student_log_density,
    student_log_tails,
    student_quantile,
    student_tail,
)

__all__ = [
    "HALF_LOG_2PI",
    "beta_log_tails",
    "beta_log_term",
    "deviance",
    "digamma",
    "exp_or_inf",
    "gamma_log_tails",
    "gamma_log_term",
    "log_beta",
    "log_complement",
    "log_divergence",
    "log_gamma",
    "log_gamma_ratio",
    "log_or_minus_inf",
    "ndtri",
    "normal_log_tails",
    "stirling_error",
    "student_log_density",
    "student_log_tails",
    "student_quantile",
    "student_tail",
]

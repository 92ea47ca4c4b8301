"""Posteriors and predictives. Modules of this package import each class from its own file."""

lazy from stream.distributions.beta import Beta
lazy from stream.distributions.beta_binomial import BetaBinomial
lazy from stream.distributions.beta_negative_binomial import BetaNegativeBinomial
lazy from stream.distributions.beta_prime import BetaPrime
lazy from stream.distributions.binomial import Binomial
lazy from stream.distributions.categorical import Categorical, LabelDirichlet
lazy from stream.distributions.dirichlet import Dirichlet
lazy from stream.distributions.gamma import Gamma
lazy from stream.distributions.hurdle import BetaNormalInverseGamma, HurdleLogNormal, HurdleLogStudentT
lazy from stream.distributions.inverse_gamma import InverseGamma
lazy from stream.distributions.joint import Joint
lazy from stream.distributions.linear import LinearPosterior
lazy from stream.distributions.logarithmic import LogLomax, LogNormal, LogStudentT
lazy from stream.distributions.lomax import Lomax
lazy from stream.distributions.mixture import Mixture, UnorderedMixture, Weighted
lazy from stream.distributions.multinomial import DirichletMultinomial, Multinomial
lazy from stream.distributions.multivariate_t import CoefficientT, MultivariateNormal, MultivariateT
lazy from stream.distributions.negative_binomial import NegativeBinomial
lazy from stream.distributions.normal import Normal
lazy from stream.distributions.normal_inverse_gamma import NormalInverseGamma
lazy from stream.distributions.normal_inverse_wishart import InverseWishart, NormalInverseWishart
lazy from stream.distributions.pareto import Pareto
lazy from stream.distributions.poisson import Poisson
lazy from stream.distributions.student_t import StudentT
lazy from stream.distributions.uniform import Uniform, UniformPareto

__all__ = [
    "Beta",
    "BetaBinomial",
    "BetaNegativeBinomial",
    "BetaNormalInverseGamma",
    "BetaPrime",
    "Binomial",
    "Categorical",
    "CoefficientT",
    "Dirichlet",
    "DirichletMultinomial",
    "Gamma",
    "HurdleLogNormal",
    "HurdleLogStudentT",
    "InverseGamma",
    "InverseWishart",
    "Joint",
    "LabelDirichlet",
    "LinearPosterior",
    "LogLomax",
    "LogNormal",
    "LogStudentT",
    "Lomax",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateT",
    "NegativeBinomial",
    "Normal",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Pareto",
    "Poisson",
    "StudentT",
    "Uniform",
    "UniformPareto",
    "UnorderedMixture",
    "Weighted",
]

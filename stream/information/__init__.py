"""How much a distribution leaves unknown, how far apart two are, and which model the data favour."""

from stream.information.bayes_factors import BayesFactor, bayes_factor
from stream.information.measures import cross_entropy, entropy, kl, total_variation

__all__ = ["BayesFactor", "bayes_factor", "cross_entropy", "entropy", "kl", "total_variation"]

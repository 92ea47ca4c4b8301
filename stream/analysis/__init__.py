"""Offline analyses of a whole log: comparison of arms, empirical priors and prior sensitivity."""

"""Watch an A/B test, and stop as soon as it is decided."""

import numpy as np

import stream

TRUE_RATES = {"control": 0.10, "new": 0.13}
rng = np.random.default_rng(7)
experiment = stream.Experiment(shares={"control": 1, "new": 1})

# The decision may be read as often as you like. P(best) has no such guarantee.
while experiment.get_decisions()["new"] == "inconclusive":
    for arm in rng.choice(list(TRUE_RATES), 100):
        experiment.observe(rng.random() < TRUE_RATES[arm], arm)

comparison = experiment.compare()
new = comparison["new"]
print(f"stopped after {sum(arm.n for arm in comparison):,} visitors")
print(comparison.verdict)
print(f"lift {new.lift.median:+.0%} ({new.anytime_lift.low:+.0%} to {new.anytime_lift.high:+.0%})")
print(f"expected loss if it ships: {new.expected_loss:.1e}")

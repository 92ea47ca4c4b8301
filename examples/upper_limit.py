"""A counting experiment saw nothing. How large could the rate still be?"""

import stream
from stream.decisions import interval
from stream.io.bundled import folder

for prior in ("flat", "jeffreys"):
    model = stream.model("poisson", prior=prior)
    nothing_seen = model.posterior(model.update(model.initial(), 0, exposure=1))
    print(f"90% upper limit under {prior}: {interval(nothing_seen, 0.9, 'upper')[1]:.6f}")

# With a few counts, the choice of prior matters less. The upper end of an 80% interval is a 90% limit.
runs = folder() / "counting_runs.csv"
table = stream.sensitivity(
    runs, "poisson", ["flat", "jeffreys"], value="count", exposure="live_hours", level=0.8
)
for row in table.iter_rows(named=True):
    limits = " or ".join(f"{posterior['high']:.4f}" for posterior in row["posteriors"].values())
    print(f"after run {row['n']}: under {limits} an hour")

"""Do women without a degree have more children? Two Poisson rates."""

import stream
from stream.io.bundled import folder

model = stream.model("poisson", prior={"shape": 2, "rate": 1})
comparison = stream.compare(folder() / "births.csv", model, value="children", key="education")

for arm in comparison:
    print(f"{arm.key}: {arm.n} women, {arm.posterior}, mean {arm.posterior.mean:.6f}")
without = comparison["no degree"]
print(f"P(the rate without a degree is higher) = {without.prob_best:.6f}")
print(f"by {without.lift.median:.0%} ({without.lift.low:.0%} to {without.lift.high:.0%})")

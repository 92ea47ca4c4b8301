"""How much of the globe is water? Nine tosses, and where the finger landed."""

import stream
from stream.decisions import estimate, interval, plug_in

model = stream.model("bernoulli", prior="flat")
state = model.initial()
for toss in "WLWWWLWLW":
    state = model.update(state, toss == "W")
    print(toss, model.posterior(state))

posterior = model.posterior(state)
for loss in ("squared", "absolute", "zero-one"):
    print(f"best estimate under {loss} loss: {estimate(posterior, loss):.6f}")
print("80% interval: {:.6f} to {:.6f}".format(*interval(posterior, 0.8)))
print("shortest 80% interval: {:.6f} to {:.6f}".format(*interval(posterior, 0.8, "highest-density")))
print(f"P(less than half is water) = {posterior.cdf(0.5):.6f}")

full, plugged = model.predictive(state, trials=9), plug_in(model, state, trials=9)
print(f"sd of the water in nine more tosses: {full.sd:.3f}, or {plugged.sd:.3f} if the mode were the truth")

"""A third of kangaroos are blue-eyed and a third are left-handed. How many are both?"""

import stream
from stream.priors import maximum_entropy_over

kinds = ["blue left", "blue right", "brown left", "brown right"]
least_assuming = maximum_entropy_over(
    kinds, [(lambda kind: "blue" in kind, 1 / 3), (lambda kind: "left" in kind, 1 / 3)]
)
for kind, probability in least_assuming.probabilities.items():
    print(f"{kind}: {9 * probability:.6f} in 9")

# That answer is only a start. Let it count for nine kangaroos, and then meet six.
model = stream.model("categorical", prior=least_assuming.prior(strength=9))
met = model.batch(["blue left"] * 3 + ["brown right"] * 3)
print(f"P(the next is blue-eyed and left-handed) = {model.predictive(met).mean['blue left']:.4f}")

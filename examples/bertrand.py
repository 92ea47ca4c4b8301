"""Is a random chord longer than the side of the inscribed triangle? That depends on what "random" means.

A chord has a direction and a distance from the centre, and is long if that is under half the radius.
Every method ignores direction. Only one also gives the same answer in a smaller circle, or one that is moved.
"""

import numpy as np

import stream

CHORDS = 20_000
rng = np.random.default_rng(1889)
distances = {
    "end points": np.cos(rng.uniform(0, np.pi / 2, CHORDS)),
    "radius": rng.uniform(0, 1, CHORDS),
    "midpoint": np.sqrt(rng.uniform(0, 1, CHORDS)),
}
circles = {
    "whole": (0.0, 0.0, 1.0),
    "smaller": (0.0, 0.0, 0.5),
    "moved": (0.5, 0.0, 0.5),
    "turned": (0.0, 0.5, 0.5),
}

monitor = stream.Monitor(stream.model("bernoulli"))
for method, distance in distances.items():
    angle = rng.uniform(0, 2 * np.pi, CHORDS)
    for circle, (x, y, radius) in circles.items():
        from_centre = np.abs(distance - x * np.cos(angle) - y * np.sin(angle))
        for is_long in from_centre[from_centre < radius] < radius / 2:
            record = monitor.observe(float(is_long), key=f"{method}, {circle}")
        print(f"{record.key}: {record.posterior.mean:.3f} +- {record.posterior.sd:.3f}")

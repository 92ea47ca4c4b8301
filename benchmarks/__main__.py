"""Every speed benchmark in turn, each in a process of its own: python -m benchmarks [NAME ...]"""

import subprocess
import sys

NAMES = (
    "ratios",
    "matrix",
    "features",
    "compilation",
    "scaling",
    "watch",
    "access_log",
    "regression",
    "changepoints",
    "service",
    "spark",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)

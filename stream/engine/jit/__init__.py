"""Just-in-time compilation with numba, which only this package imports. `policy.py` decides when to compile."""

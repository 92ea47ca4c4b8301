"""The types that every other layer uses: events, distributions, families and updaters."""

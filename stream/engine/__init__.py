"""Everything between an event and its record: options, keyed state, alerts, and the row loop and its compiler."""

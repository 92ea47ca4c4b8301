"""Live sources of events, and the sinks and webhooks that receive their records."""

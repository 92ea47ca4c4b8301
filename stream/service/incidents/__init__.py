"""Incidents: alerts that overlap in time across keys and streams, grouped and attributed to labels."""

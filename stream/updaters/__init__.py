"""Updaters whose answer depends on the order of events. They name no concrete family."""

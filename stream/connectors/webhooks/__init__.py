"""Delivery of alert notifications, in order and at least once, for both `watch` and the service."""

"""Retry delays, periodic timers and idle watermarks, on a simulated clock."""

import time
from math import inf
from types import SimpleNamespace

import pytest

from stream.connectors.retry import CancellationToken, TransientError, retry_with_backoff
from stream.connectors.timer import PeriodicTimer
from stream.connectors.watermark import ALLOWED_LATENESS_SECONDS, IdleWatermarkGenerator
from stream.engine.options import Settings
from stream.service.ticks import TickScheduler

NOW = 1.8e9


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(elapsed=0.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.elapsed)
    monkeypatch.setattr(time, "time", lambda: NOW + clock.elapsed)
    return clock


def test_retry_with_backoff_doubles_delay_up_to_limit():
    delays, cancellation = [], CancellationToken()
    cancellation.sleep = delays.append

    def connect():
        if len(delays) < 12:
            raise TransientError("connection refused")
        return "connected"

    assert retry_with_backoff(connect, "source", cancellation) == "connected"
    assert all(0.5 <= delay / min(0.1 * 2**attempt, 30.0) <= 1.0 for attempt, delay in enumerate(delays))


def test_periodic_timer_limits_time_fraction(clock):
    timer = PeriodicTimer(1.0, max_time_fraction=0.05)
    with timer.measure_task():
        clock.elapsed += 2.0
    for clock.elapsed, expected in ((39.0, False), (40.0, True)):
        assert timer.is_due == expected


def test_idle_watermark_generator_never_overtakes_backlog(clock):
    generator = IdleWatermarkGenerator(Settings.parse(silence="1m"))
    assert generator.generate_watermark(True, 0.0) == -inf
    generator.observe_event_time(1000.0, 0.0)
    assert generator.generate_watermark(True, 0.0) == -inf
    clock.elapsed = 10.0
    assert generator.generate_watermark(True, 10.0) == 1010.0 - ALLOWED_LATENESS_SECONDS
    assert generator.generate_watermark(False, 10.0) == -inf


@pytest.mark.parametrize("uses_ingestion_time", [True, False])
def test_idle_watermark_generator_ignores_time_spent_in_blocked_output(clock, uses_ingestion_time):
    generator = IdleWatermarkGenerator(Settings.parse(silence="1m"), NOW, uses_ingestion_time)
    clock.elapsed = 600.0
    assert generator.generate_watermark(True, 0.0) == NOW - ALLOWED_LATENESS_SECONDS


def test_idle_watermark_generator_closes_buckets_no_later_than_wall_clock(clock):
    generator = IdleWatermarkGenerator(Settings.parse(bucket="1m"))
    generator.observe_event_time(NOW + 3600.0, 0.0)
    assert generator.generate_watermark(False, 0.0) == NOW - ALLOWED_LATENESS_SECONDS


@pytest.mark.parametrize(("receives_push", "lateness"), [(False, 1.0), (True, 16.0)])
def test_tick_scheduler_allows_for_batching_of_pushed_metrics(clock, receives_push, lateness):
    scheduler = TickScheduler(Settings.parse(bucket="1m"), receives_push)
    scheduler.observe_event_time(NOW)
    clock.elapsed = 60.0
    assert scheduler.get_due_tick(is_idle=False).time == NOW + 60.0 - lateness
    assert scheduler.get_due_tick(is_idle=False) is None

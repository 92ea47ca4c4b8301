"""The progress bar."""

import io
import sys
import threading

from stream.cli import console


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_bar_follows_the_event_count_before_the_first_batch_ends(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(console, "PROGRESS_DELAY_SECONDS", 0.0)
    monkeypatch.setenv("TERM", "xterm")
    counts, has_drawn = [3000, 2000, 1000], threading.Event()

    def get_event_count():
        if len(counts) == 1:
            has_drawn.set()
            return counts[0]
        return counts.pop()

    with console.show_progress_bar(True, get_event_count):
        assert has_drawn.wait(30.0)
    assert "1,000 events" in terminal.getvalue()
    assert "2,000 events" in terminal.getvalue()

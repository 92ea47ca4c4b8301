"""A store written by each released format version opens with all of its content."""

import gzip
import json

import pytest

from tests.service.harness import wait_until
from tests.service.storage import make_service_fixture as fixture
from tests.support import flatten_result


@pytest.fixture(scope="module", params=fixture.RELEASED_VERSIONS)
def reopened(request, tmp_path_factory):
    """The service, the messages that its webhook received, and what the store's own release responded."""
    directory = tmp_path_factory.mktemp("reopened")
    fixture.restore_fixture(request.param, directory)
    expected = json.loads(
        gzip.decompress((fixture.FIXTURE_DIRECTORY / f"service_{request.param}.json.gz").read_bytes())
    )
    with fixture.start_service(directory, webhook_status=200) as (server, messages):
        yield server, messages, expected


@pytest.mark.parametrize("name", [*fixture.STREAMS, "file"])
def test_stored_stream_keeps_its_state_and_continues(reopened, name):
    server, _, expected = reopened
    actual = fixture.query_and_continue(server, name)
    assert flatten_result(actual) == {
        path: pytest.approx(value, rel=1e-12) if isinstance(value, float) else value
        for path, value in flatten_result(expected[name]).items()
    }


def test_stored_auto_records_keep_their_summaries(reopened):
    server, _, _ = reopened
    record = server.get("auto/history", key="a")["records"][fixture.SNAPSHOT_STEPS[-1]]
    assert 45 < record["predictive"]["low"] < record["posterior"]["mean"] < record["predictive"]["high"] < 55


def test_stored_webhook_messages_are_delivered_in_order(reopened):
    _, messages, expected = reopened
    wait_until(lambda: len(messages) >= len(expected["messages"]))
    assert messages[: len(expected["messages"])] == expected["messages"] != []


def test_stored_response_answers_a_retry(reopened):
    server, _, expected = reopened
    event_count = server.get("labels")["events"]
    response = server.post_events("labels", fixture.RETRIED_EVENTS, key="request-1")
    assert flatten_result(response).items() >= flatten_result(expected["retry"]).items()
    assert server.get("labels")["events"] == event_count

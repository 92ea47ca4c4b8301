import time

from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until

OPTIONS = {"model": "bernoulli", "fields": "log_score"}
COMPILED_METRIC = 'bayes_stream_compiled{stream="s"}'
ZERO_THRESHOLDS = """
from stream.engine.jit import policy
policy.THRESHOLDS["background"] = policy.JitThresholds(0.0, 0.0)
"""


def post_sample(server, key):
    events = [{"key": key, "value": value} for value in [1, 0, 0] * 1000]
    return server.post_events("s", events, records=True)["records"]


def test_stream_compiles_in_the_background_and_loads_cached_code_at_startup(tmp_path):
    with ServiceProcess(tmp_path / "interpreted", prelude=DISABLE_COMPILATION) as server:
        server.create_stream("s", **OPTIONS)
        expected = post_sample(server, "a")
        assert len(expected) == 3000 and server.get_metric(COMPILED_METRIC) == 0

    with ServiceProcess(tmp_path / "busy", prelude=ZERO_THRESHOLDS) as server:
        server.create_stream("s", **OPTIONS)
        while not server.get_metric(COMPILED_METRIC):
            assert server.post_events("s", {"value": 1})["accepted"] == 1
            time.sleep(0.2)
        assert post_sample(server, "a") == expected

    with ServiceProcess(tmp_path / "idle") as server:
        server.create_stream("s", **OPTIONS)
        wait_until(lambda: server.get_metric(COMPILED_METRIC))

"""A stream whose source is an access log that grows and is rotated."""

from tests.service.harness import ServiceProcess, wait_until

LINE = '192.0.2.1 - - [05/Jan/2026:10:01:03 +0100] "GET /api/7 HTTP/1.1" {} 5 "-" "curl"\n'
CONFIG = """
[streams.errors]
model = "bernoulli"
prior = "flat"
[streams.errors.source]
path = "{}"
input_format = "combined"
pattern = '"[A-Z]+ (?P<route>/[^/? ]*)'
value = "status"
success = "5xx"
key = "route"
"""


def test_service_follows_access_log_across_rotation_and_restart(tmp_path):
    (log := tmp_path / "access.log").write_text(LINE.format(200) + LINE.format(503))
    with ServiceProcess(tmp_path, config=CONFIG.format(log)) as server:
        wait_until(lambda: server.get("errors")["events"] == 2)
        server.kill()
        with log.open("a") as file:
            file.write(LINE.format(200))
        log.rename(tmp_path / "access.log.1")
        log.write_text("not a request\n" + LINE.format(404))
        server.start()
        wait_until(lambda: server.get("errors")["events"] >= 4)
        assert server.get("errors/state", key="/api")["posterior"]["params"] == {"alpha": 2, "beta": 4}

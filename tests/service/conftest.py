import pytest

from tests.service.harness import ServiceProcess

# These tests process few events, so compilation would only waste CPU.
DISABLE_COMPILATION = "import stream.service.durable_stream as module\nmodule.COMPILE_MODE = False"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that need no restart and no settings. Each makes streams of its own."""
    with ServiceProcess(tmp_path_factory.mktemp("shared"), prelude=DISABLE_COMPILATION) as running:
        yield running
        assert "Traceback" not in running.log and "failed" not in running.log


@pytest.fixture
def name(request):
    return request.node.name

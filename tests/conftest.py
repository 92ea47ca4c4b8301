import pytest
from hypothesis import HealthCheck, settings

from tests.report.browser import chromium, visit  # noqa: F401 (fixtures)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `-n`, tests that share a server, a Spark session or compiled code go to the same worker."""
    for item in items:
        shared = "spark" if item.path.parent.name == "spark" else item.path.stem
        if shared == "test_properties":
            shared = item.callspec.params["name"]
        item.add_marker(pytest.mark.xdist_group(shared))

import os
import shutil
from importlib.util import find_spec

import pytest

from tests.service.harness import find_free_port
from tests.spark.cluster import start_session
from tests.support import require


def require_spark():
    require(find_spec("pyspark"), "pyspark is not installed")
    require(shutil.which("java") or os.environ.get("JAVA_HOME"), "Java is not installed")


@pytest.fixture(scope="package", autouse=True)
def spark_installation():
    require_spark()


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    connect_server = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(find_free_port()),
    }
    with start_session(tmp_path_factory.mktemp("spark"), **connect_server) as started:
        yield started


@pytest.fixture
def stream_spark():
    import stream.spark

    return stream.spark

"""A pod is ready only once its server's imports are done."""

import sys

from deploy.tools import run

from policylens_server.serve import SERVICES


def test_a_server_starts_without_its_slowest_libraries():
    servicers = ", ".join(f"policylens_server.{service}.servicer" for service in SERVICES)
    loaded = run(sys.executable, "-c", f"import sys, {servicers}; print(*sys.modules)").split()
    assert "grpc" in loaded
    assert not {"onnx", "pyarrow", "sklearn", "torch"} & set(loaded)

"""What each image's install step leaves. test_release.py and test_compose.py put them to work."""

import json

import pytest
from deploy.tools import run

pytestmark = pytest.mark.ci


@pytest.mark.parametrize(
    ("target", "expected"),
    [("cpu", {"onnxruntime"}), ("gpu", {"onnxruntime-gpu"}), ("train", {"onnxruntime", "torch"})],
)
def test_an_image_has_only_its_own_runtime(images, target, expected):
    listed = run(images[target].venv / "bin/python", "-m", "pip", "list", "--format=json")
    names = {package["name"] for package in json.loads(listed)}
    assert names & {"onnxruntime", "onnxruntime-gpu", "torch"} == expected


def test_the_gpu_image_has_the_cuda_provider(images):
    script = (
        "import policylens_server.inference.servicer, onnxruntime;"
        "print(onnxruntime.get_available_providers())"
    )
    assert "CUDAExecutionProvider" in run(images["gpu"].venv / "bin/python", "-c", script)

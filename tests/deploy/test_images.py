"""What each image's install step leaves. test_release.py and test_compose.py put them to work."""

import json
import re

import pytest
from deploy.images import stages
from deploy.tools import ROOT, run
from packaging.utils import canonicalize_name

pytestmark = pytest.mark.ci

IN_THE_BASE = re.compile(r"ld-linux.*|lib(c|dl|gcc_s|m|mvec|pthread|rt|stdc\+\+|util|z)")
FROM_NVIDIA = re.compile(r"lib(cu|nv).*")
PACKAGES = {
    "libX11": "libx11-6",
    "libXext": "libxext6",
    "libXrender": "libxrender1",
    "libexpat": "libexpat1",
    "libglib-2.0": "libglib2.0-0",
    "libgobject-2.0": "libglib2.0-0",
}


@pytest.mark.parametrize(
    ("target", "expected"),
    [("cpu", {"onnxruntime"}), ("gpu", {"onnxruntime-gpu"}), ("train", {"onnxruntime", "torch"})],
)
def test_an_image_has_only_its_own_runtime(images, target, expected):
    listed = run(images[target].venv / "bin/python", "-m", "pip", "list", "--format=json")
    names = {package["name"] for package in json.loads(listed)}
    assert names & {"onnxruntime", "onnxruntime-gpu", "torch"} == expected
    lock = (ROOT / "constraints.txt").read_text().split()
    installed = {
        f"{canonicalize_name(package['name'])}=={package['version'].partition('+')[0]}"
        for package in json.loads(listed)
        if package["name"] not in ("pip", "policylens", "setuptools")  # a venv brings two of them
    }
    assert installed <= set(lock)


def test_the_gpu_image_has_the_cuda_provider(images):
    script = (
        "import policylens_server.inference.servicer, onnxruntime;"
        "print(onnxruntime.get_available_providers())"
    )
    assert "CUDAExecutionProvider" in run(images["gpu"].venv / "bin/python", "-c", script)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_an_image_installs_the_system_libraries_that_its_wheels_need(images, target):
    """This machine has them all, so nothing else here would miss one."""
    files = list(images[target].venv.glob("lib/**/*.so*"))
    files = [path for path in files if re.search(r"\.so(\.\d+)*$", path.name)]
    needed = re.findall(r"Shared library: \[(.+)\.so", run("readelf", "--dynamic", *files))
    outside = set(needed) - {path.name.rpartition(".so")[0] for path in files}
    (installs,) = [rest for _, rest in stages()[target] if "apt-get install" in rest]
    assert "libX11" in outside
    for library in outside:
        if not (IN_THE_BASE.fullmatch(library) or FROM_NVIDIA.fullmatch(library)):
            assert PACKAGES[library] in installs

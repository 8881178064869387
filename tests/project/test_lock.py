"""constraints.txt, which `make lock` writes."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


@pytest.mark.ci
def test_the_lock_pins_every_dependency_and_names_no_source():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert not [line for line in lines if "/" in line]
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            if wanted.name != "policylens":
                pin = pins.get(canonicalize_name(wanted.name))
                assert pin and pin in wanted.specifier, f"run `make lock` for {wanted}"

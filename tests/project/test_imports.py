"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROOTS = ("clients/python", "clients/cli", "clients/web", "services")
SERVER, WEB, COMMON = "policylens_server", "policylens_web", "policylens_common"
SERVICES = [f"{SERVER}.{name}" for name in ("training", "inference", "summarizer")]
METHODS = (
    "sct analysis concepts configs envs explain policies traces models.contract models.description"
)
RESOLVERS = "envs concepts training models.trial policies.importing.examples"
PURE = [f"{SERVER}.{name}" for name in METHODS.split()]
PLUMBING = [f"{SERVER}.{name}" for name in ("storage", "jobs", "rpc", "telemetry")]
ANALYSES = [f"{SERVER}.analysis.{name}" for name in ("caps", "check", "compare", "diagnosis")]
EXPORTERS = ("export", "_plain_policy", "_sb3", "_sb3_inputs", "_torch_modules", "_torchrl")
TORCH = ["torch", f"{SERVER}.sct"]


def within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def imports():
    """(importer, imported, whether at the top of the file)."""
    for root in ROOTS:
        for path in (ROOT / root).rglob("*.py"):
            importer = ".".join(path.relative_to(ROOT / root).with_suffix("").parts)
            tree = ast.parse(path.read_text())
            for node in ast.walk(tree):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    yield from ((importer, prefix + n.name, node in tree.body) for n in node.names)


IMPORTS = list(imports())


@pytest.mark.parametrize(
    ("importers", "forbidden", "allowed"),
    [
        (["policylens", COMMON], [SERVER, "policylens_cli", WEB, "onnxruntime", "redis"], []),
        (["policylens", COMMON], ["torch"], [f"policylens.{name}" for name in EXPORTERS]),
        ([SERVER], ["policylens_cli", WEB], []),
        ([WEB], [SERVER, "policylens_cli", "torch"], []),
        *(([SERVER], [service], [service]) for service in SERVICES),
        (PURE, ["grpc", "obstore", "redis", *PLUMBING, f"{SERVER}.render"], []),
        ([SERVER, "policylens_cli"], TORCH, [f"{SERVER}.sct", f"{SERVER}.training.trainer"]),
        ([SERVER], [f"{SERVER}.training.trainer"], []),
        ([f"{SERVER}.analysis"], ANALYSES, ANALYSES),
        ([f"{SERVER}.explain"], [f"{SERVER}.policies", "onnxruntime"], []),
        ([SERVER], ["ale_py"], [f"{SERVER}.envs.atari"]),
        (
            [SERVER],
            [f"{SERVER}.envs.atari", f"{SERVER}.envs.registry"],
            [f"{SERVER}.{name}" for name in RESOLVERS.split()],
        ),
    ],
)
def test_imports_run_one_way(importers, forbidden, allowed):
    ruled = [(a, b) for a, b, _ in IMPORTS if within(a, importers) and not within(a, allowed)]
    assert ruled
    assert [(a, b) for a, b in ruled if within(b, forbidden)] == []


def test_the_server_imports_nothing_of_the_sdk_but_its_stubs():
    uses = {b for a, b, _ in IMPORTS if within(a, [SERVER, COMMON]) and within(b, ["policylens"])}
    stubs = {name for name in uses if within(name, ["policylens.v1", "policylens.kserve"])}
    assert stubs and uses == stubs


def test_no_modules_import_each_other_even_in_a_ring():
    modules, graph = {importer for importer, _, _ in IMPORTS}, defaultdict(set)
    for importer, imported, _ in IMPORTS:
        graph[importer] |= {imported, imported.rpartition(".")[0]} & modules
    assert len(list(TopologicalSorter(graph).static_order())) > 100


def test_the_command_imports_the_server_only_when_it_needs_one():
    uses = [top for a, b, top in IMPORTS if within(a, ["policylens_cli"]) and within(b, [SERVER])]
    assert uses and not any(uses)


def test_help_loads_nothing_heavy():
    script = "import sys, policylens_cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "typer" in loaded.split() and not {"grpc", "numpy", SERVER} & set(loaded.split())

"""The SDK's public names, and that it documents itself."""

import ast
import doctest
import inspect
import json
import pkgutil
from pathlib import Path

import yaml
from harness import Command

import policylens
from policylens import _aio, _inference, _many, environments, episodes, export, moments, replay

ROOT = Path(__file__).parents[2]


def public_calls(*owners):
    return {
        f"{owner.__name__}.{name}": call
        for owner in owners
        for name, call in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_") and call.__module__.startswith("policylens")
    }


def documented_calls():
    public = [getattr(policylens, name) for name in policylens.__all__]
    streams = _inference.Stream, _many.ManyStream, _aio.AsyncStream, _aio.AsyncManyStream
    calls = public_calls(*public, *streams) | {"Client": policylens.Client.__init__}
    calls |= {call.__name__: call for call in public if inspect.isfunction(call)}
    for module in (environments, episodes, export, moments, replay):
        own = public_calls(module).items()
        calls |= {name: call for name, call in own if call.__module__ == module.__name__}
    return {name: call for name, call in calls.items() if not name.startswith("PolicyLensError")}


def test_every_public_call_gives_its_arguments_and_an_example():
    calls, lacking = documented_calls(), []
    assert len(calls) > 100
    options = inspect.signature(policylens.Client.explain).parameters
    for name, call in calls.items():
        text = inspect.getdoc(call) or ""
        wanted = set(inspect.signature(call).parameters) - {"self", "client"}
        if "options are those of `explain`" in " ".join(text.split()):
            wanted -= set(options)
        if "arguments of `" not in " ".join(text.split()):
            lacking += [f"{name}({one})" for one in wanted if f"    {one}: " not in text]
        lacking += [f"{name}: an example"] * ("Example:\n    >>> " not in text)
    assert lacking == []


def test_the_examples_fit_the_signatures():
    fitted = 0
    for call in documented_calls().values():
        examples = doctest.DocTestParser().get_examples(call.__doc__ or "")
        for node in ast.walk(ast.parse("".join(example.source for example in examples))):
            if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith(
                "client."
            ):
                method = getattr(policylens.Client, name.split(".")[1].partition("(")[0])
                if name == f"client.{method.__name__}":
                    keywords = {keyword.arg: None for keyword in node.keywords}
                    inspect.signature(method).bind("client", *node.args, **keywords)
                    fitted += 1
    assert fitted > 70


def test_a_clients_signatures_name_every_keyword():
    clients = policylens.Client, policylens.AsyncClient
    calls = [*clients, *public_calls(*clients).values()]
    assert len(calls) > 50
    assert [call for call in calls if "**" in str(inspect.signature(call))] == []


def test_every_call_that_explains_takes_the_same_options():
    options = inspect.signature(_inference.explain_options).parameters
    calls = public_calls(policylens.Client, policylens.AsyncClient).values()
    taken = [inspect.signature(call).parameters for call in calls]
    explaining = [parameters for parameters in taken if "reasons" in parameters]
    assert len(explaining) >= 9
    for parameters in explaining:
        assert all(parameters[name].default == option.default for name, option in options.items())


def test_the_guide_lists_every_public_name_and_module():
    guide = (ROOT / "docs/api.md").read_text()
    modules = [found.name for found in pkgutil.iter_modules(policylens.__path__)]
    public = [f"policylens.{name}" for name in modules if not name.startswith("_")]
    assert [name for name in [*policylens.__all__, *public] if f"`{name}`" not in guide] == []


def test_every_part_has_the_same_version(tmp_path):
    version = policylens.__version__
    assert Command(tmp_path)("--version") == f"policylens {version}\n"
    chart = yaml.safe_load((ROOT / "deploy/helm/Chart.yaml").read_text())
    node = json.loads((ROOT / "clients/node/package.json").read_text())
    assert chart["version"] == chart["appVersion"] == node["version"] == version
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()

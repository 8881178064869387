"""The SDK documents itself."""

import inspect

import policylens
from policylens import _aio, _inference, _many, environments, episodes


def test_every_public_call_has_a_docstring():
    classes = [getattr(policylens, name) for name in dir(policylens)]
    calls = {}
    streams = _inference.Stream, _many.ManyStream, _aio.AsyncStream
    for owner in (*classes, *streams, environments, episodes):
        for name, call in inspect.getmembers(owner, inspect.isfunction):
            if not name.startswith("_") and call.__module__.startswith("policylens"):
                calls[call.__qualname__] = call.__doc__
    assert len(calls) > 60
    assert [name for name, docstring in calls.items() if not docstring] == []

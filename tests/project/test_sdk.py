"""The SDK documents itself."""

import inspect

import policylens
from policylens import aio, atari, episodes, inference, many


def test_every_public_call_has_a_docstring():
    classes = [getattr(policylens, name) for name in dir(policylens)]
    calls = {}
    for owner in (*classes, inference.Stream, many.ManyStream, aio.AsyncStream, atari, episodes):
        for name, call in inspect.getmembers(owner, inspect.isfunction):
            if not name.startswith("_") and call.__module__.startswith("policylens"):
                calls[call.__qualname__] = call.__doc__
    assert len(calls) > 60
    assert [name for name, docstring in calls.items() if not docstring] == []

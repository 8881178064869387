"""`policylens.local()`, and interrupts."""

import asyncio
import subprocess
import sys

import pandas
import psutil
import pytest
from harness import refused

import policylens

SIGNAL = pandas.DataFrame({"speed": [0, 1] * 30, "action": [0, 1] * 30})


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Where anything that was left behind would be."""
    monkeypatch.delenv("POLICYLENS_STORE")
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def test_it_works_in_an_event_loop_and_leaves_nothing(home):
    async def cell():
        with policylens.local() as lens:
            with refused("FAILED_PRECONDITION", "store is temporary"):
                lens.train("pong")
            return lens.summarize(SIGNAL)

    before = psutil.Process().children()
    summary = asyncio.run(cell())
    assert set(psutil.Process().children()) <= set(before)
    assert list(home.iterdir()) == []
    assert "<iframe" in summary._repr_html_()  # in the next cell
    summary.save(home / "graph.svg")
    assert "speed" in (home / "graph.svg").read_text()
    with refused("FAILED_PRECONDITION", "before the client is closed"):
        summary.save(home / "graph.png")


@pytest.mark.ci
@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"])
def test_it_ends_with_its_program(home, ending):
    script = f"""import os, policylens
lens = policylens.local()
print(len(lens.list_models()), flush=True)
{ending}"""
    # The services share its output, so this returns only when they have ended.
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert int(ended.stdout) >= 6 and not ended.stderr
    assert list(home.iterdir()) == []


@pytest.mark.ci
def test_a_named_store_lasts_and_a_bad_one_is_refused(tmp_path):
    name = policylens.local(tmp_path / "store").upload_trace(SIGNAL).name
    with policylens.local(tmp_path / "store") as lens:
        assert lens.get_trace(name).step_count == 60
    (tmp_path / "file").touch()
    with pytest.raises(policylens.PolicyLensError, match="store"):
        policylens.local(tmp_path / "file").upload_trace(SIGNAL)


def test_an_interrupt_cancels_the_job(client, frame):
    def interrupt(job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.summarize(frame, on_progress=interrupt)
    job = client.list_jobs()[-1]
    assert job.state == job.STATE_CANCELLED

"""A user's program that is killed while a Recorder writes its steps."""

import os
import signal
import sys

from rig import Rig, eventually

# Two workers step as fast as they can, and count aloud.
PROGRAM = """
import multiprocessing, os, sys, gymnasium, policylens

def record():
    env = policylens.Recorder(gymnasium.make("MountainCar-v0"), sys.argv[1])
    while True:
        env.reset()
        for _ in range(200):
            env.step(0)
        os.write(1, b"episode\\n")

os.setpgid(0, 0)
multiprocessing.get_context("fork").Process(target=record).start()
record()
"""


def kill_mid_recorder(rig: Rig) -> str:
    client, counts = rig.serve("summarizer").client, []
    for number in (signal.SIGTERM, signal.SIGKILL):
        for suffix in ("csv", "npz"):
            trace = rig.folder / f"{number.name}.{suffix}"
            program = rig.start(sys.executable, "-c", PROGRAM, trace)
            try:
                eventually(lambda program=program: len(program.lines) >= 25)
                assert client.upload_trace(trace).step_count >= 25 * 200, "it cannot be read live"
            finally:
                os.killpg(program.pid, number)
            program.wait()
            taken = 200 * len(program.lines)
            counts.append(client.upload_trace(trace).step_count)
            assert counts[-1] >= taken, f"{counts[-1]:,} of {taken:,} steps are left"
    return f"every step is left, of {min(counts):,} to {max(counts):,}"

"""Breaks real PolicyLens processes on loopback, and checks what is left. See docs/faults.md.

It needs Linux, redis-server and the extras cpu, train and dev.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import bounds
import kills
import outages
import races
import recorders
import recordings
import repeats
from rig import Rig
from soak import soak

Scenario = Callable[[Rig], str]  # asserts what must hold, and says what it saw
QUICK: list[Scenario] = [
    kills.kill_mid_upload,
    kills.kill_mid_stream,
    kills.kill_first_worker,
    kills.kill_mid_summary,
    kills.kill_analysis,
    kills.sigterm_under_load,
    kills.sigterm_after_timeouts,
    kills.sigterm_mid_job,
    recordings.kill_mid_recording,
    recordings.sigterm_mid_recordings,
    recordings.store_full_mid_recording,
    outages.redis_stopped_and_wiped,
    outages.store_full,
    outages.store_damaged,
    recorders.kill_mid_recorder,
    bounds.recurrent_games,
    bounds.widest_policy,
    repeats.two_workers_one_job,
    repeats.create_retried,
    races.delete_during_upload,
    races.delete_during_use_of_model,
    races.job_deleted_and_asked_again,
    races.backlog_after_restart,
]
SLOW: list[Scenario] = [kills.kill_mid_training_and_export, outages.store_unreachable]
CHOICES = {"quick": QUICK, "slow": SLOW} | {one.__name__: [one] for one in [*QUICK, *SLOW, soak]}


def passes(scenario: Scenario) -> bool:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="faults-") as folder, Rig(Path(folder)) as rig:
        try:
            outcome = scenario(rig)
            logs = "".join(line for process in rig.processes for line in process.lines)
            assert "Traceback" not in logs, "a process logged a traceback"
        except Exception:
            print(f"FAILED {scenario.__name__}", flush=True)
            traceback.print_exc()
            for process in rig.processes:
                print(process.args, "".join(process.lines[-40:]), sep="\n", file=sys.stderr)
            return False
    print(f"ok {scenario.__name__} ({time.monotonic() - started:.0f} s): {outcome}", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("names", nargs="+", choices=CHOICES, metavar="|".join(CHOICES))
    scenarios = [scenario for name in parser.parse_args().names for scenario in CHOICES[name]]
    results = [passes(scenario) for scenario in scenarios]
    raise SystemExit(not all(results))


main()

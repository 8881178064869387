"""Ten minutes of steady load."""

import time

import numpy as np
import psutil
from rig import Rig
from work import Streams

STREAMS, FRAMES_A_SECOND, MINUTES = 64, 4, 10
MAX_GROWTH_MIB = 8  # after the first minute; a leak of 64 bytes a frame would exceed it


def soak(rig: Rig) -> str:
    # Connections age out several times on the way, which must cut no stream.
    server = rig.serve("inference", max_connection_age_seconds=120)
    process, sizes = psutil.Process(server.pid), []
    with Streams(server.client, STREAMS, FRAMES_A_SECOND) as streams:
        for _ in range(MINUTES):
            time.sleep(60)
            sizes.append(process.memory_info().rss / 2**20)
    assert max(sizes) - sizes[0] < MAX_GROWTH_MIB, sizes
    median, tail = 1000 * np.percentile(np.concatenate(streams.waits), [50, 99])
    return (
        f"{streams.replies:,} frames, none failed; {sizes[0]:.1f} MiB after a minute, at most "
        f"{max(sizes):.1f} later; replies in {median:.1f} ms, 99% within {tail:.0f} ms"
    )

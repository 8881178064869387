"""How a policy hands its step to a GPU."""

from collections.abc import Iterable
from typing import Any

from policylens_server.policies.sessions import Advance, Arguments, Runtime


def compile_step(
    runtime: Runtime, advance: Advance, start: Any, shapes: Iterable[Arguments]
) -> tuple[Advance | None, Any]:
    """What runs in place of `advance`, if anything, and the memory that is then `start`.

    A call takes the first of `shapes` whose arrays are long enough, and is padded from them.
    Its other arguments must equal that shape's. The first argument has a row for each game.
    """
    if not runtime.fixed_sizes:
        return None, start
    from policylens_server.policies.device.steps import DeviceStep  # slow to import

    step = DeviceStep(advance, start, list(shapes), runtime)
    return step, step.start

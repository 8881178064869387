"""How much memory a training run needs, to refuse one that cannot fit.

The estimate counts only the large arrays, so a real run needs somewhat more.
"""

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Grid
from policylens_server.configs.schema import MAX_REPLAY_BYTES, GameConfig
from policylens_server.errors import LimitError
from policylens_server.machine import container_bytes, machine_bytes
from policylens_server.models.contract import grid_of
from policylens_server.settings import Settings

PROCESS_BYTES = 300 * 2**20  # Python, torch and the networks
GAME_BYTES = 2 * 2**20  # an emulator, and its frames
FLOAT = 4


def check_memory(
    settings: Settings, config: GameConfig, model: Model, runs_here: bool = False
) -> None:
    remote = settings.training_followers if settings.training_meeting else 0
    needed = training_bytes(config, grid_of(model)) * max(config.processes - remote, 1)
    # A process that only accepts jobs may be in a far smaller container than the workers.
    available = container_bytes() if runs_here or settings.training_workers else machine_bytes()
    limit = settings.max_training_bytes or available
    if needed > limit:
        advice = {
            "ppo": "a shorter ppo.horizon, or more ppo.minibatches",
            "q_learning": "a shorter q_learning.horizon, or fewer q_learning.replay_steps",
        }
        raise LimitError(
            f"config: the run needs at least {needed / 2**30:,.1f} GiB of memory, and the limit is "
            f"{limit / 2**30:,.1f} GiB: use fewer {config.learner}.environments or processes, "
            f"{advice[config.learner]}"
        )


def training_bytes(config: GameConfig, grid: Grid) -> int:
    """Of the machine's own memory, for each of the run's processes."""
    games = config.learning.environments // config.processes
    steps = games * config.learning.horizon
    frame = grid.height * grid.width * 3
    total = PROCESS_BYTES + games * GAME_BYTES + 2 * config.guidance.frames * frame
    observation, activations, largest_batch = _per_step(config, grid)
    if config.learner == "ppo":
        batch = steps // config.ppo.minibatches
    else:
        batch = config.q_learning.batch_size // config.processes
        stored = min(config.q_learning.replay_steps, config.steps)
        replay = stored * observation // 2  # in half precision
        total += min(replay, MAX_REPLAY_BYTES) // config.processes
    if config.device == "cpu":
        total += 2 * steps * observation  # a rollout is gathered, and then stacked
        total += min(batch, largest_batch) * activations
    return total


def _per_step(config: GameConfig, grid: Grid) -> tuple[int, int, int]:
    """Bytes in a rollout, bytes that learning takes, and the most steps learnt from at once."""
    network = config.network
    history = network.history or (4 if network.architecture == "cnn" else 2)
    slots, patch = min(network.keep, grid.size), 3 * grid.side**2
    match network.architecture:
        case "cnn":
            stack = history * 84 * 84 * FLOAT
            return stack, stack + 2**17, 4096
        case "paper":
            pixels = grid.height * grid.width
            return history * 3 * pixels, (100 * pixels + 2 * grid.size**2) * FLOAT, 16
        case "unguided":
            patches = history * slots * patch * FLOAT
            return patches, 3 * patches + 4 * history * slots**2 * FLOAT, 4096
    features = 20 + 6 * sum(age < history for age in (2, 4, 8))
    described = (network.objects or slots) * (features + len(config.concepts)) * FLOAT
    # Learning skips spare slots, and a frame usually fills at least eight.
    return described, described + 4 * min(slots, 8) * network.policy_width * FLOAT, 4096

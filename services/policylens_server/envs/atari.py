"""The games that ale-py ships."""

from functools import cache

import ale_py
import gymnasium
from ale_py.vector_env import AtariVectorEnv

from policylens.v1.models_pb2 import Environment
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.envs.vector import AnyVectorEnv

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def rom_of(environment_id: str) -> str:
    """Such as `space_invaders`."""
    return str(gymnasium.spec(environment_id).kwargs["game"])


@cache
def resolve(environment_id: str) -> EnvironmentSpec:
    with ale_py.AtariEnv(rom_of(environment_id)) as env:
        assert isinstance(env, ale_py.AtariEnv)
        height, width = env.ale.getScreenDims()
        return EnvironmentSpec(height, width, tuple(env.get_action_meanings()))


def make_vector(environment: Environment, count: int) -> AnyVectorEnv:
    """`count` games that show what `make_environment` shows."""
    spec = resolve(environment.id)
    # Every default of AtariVectorEnv that differs from the stock environment is set here.
    return AtariVectorEnv(
        rom_of(environment.id),
        count,
        num_threads=1,
        frameskip=environment.frame_skip,
        repeat_action_probability=environment.sticky_actions,
        img_height=spec.height,
        img_width=spec.width,
        grayscale=False,
        stack_num=1,
        maxpool=environment.pool_frames,
        noop_max=0,
        reward_clipping=False,
        use_fire_reset=False,
        autoreset_mode="SameStep",
    )

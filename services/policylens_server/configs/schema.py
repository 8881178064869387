"""The config of a training run. docs/training.md explains each setting."""

import json
import re
from itertools import combinations
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    StrictBool,
    StrictFloat,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from policylens.v1 import models_pb2
from policylens.v1.summary_pb2 import PredicateSpec
from policylens_common.constants import MAX_HISTORY
from policylens_common.env_packages import is_atari
from policylens_common.patches import SIDE, Grid
from policylens_server.analysis.spec import spec_document, spec_in_yaml
from policylens_server.envs.spec import MAX_ACTIONS, EnvironmentSpec
from policylens_server.explain.features import feature_stem, feature_stems
from policylens_server.models.contract import MAX_CONCEPTS

PATCH_SIZES = range(4, 33)
NEWEST_REVISION = 2
MAX_COLOURS, MAX_RULES = 128, 32  # of a rule, and of a concept
MAX_REPLAY_BYTES = 2 * 10**9  # over all of a run's processes
MAX_KEEP, MAX_REACH, MAX_SHRINK = 336, 48, 8


def _rising(span: tuple[int, int]) -> tuple[int, int]:
    if not 0 <= span[0] <= span[1]:
        raise ValueError("expected [first, last] with 0 <= first <= last")
    return span


def _one_short_line(name: str) -> str:
    if not re.fullmatch(r"[^\x00-\x1f]{1,40}", name):
        raise ValueError(f"a name is one line of 1 to 40 characters, not {name[:80]!r}")
    return name


Span = Annotated[tuple[int, int], AfterValidator(_rising)]  # both ends included
Channel = Annotated[int, Field(ge=0, le=255)]
Colours = Annotated[list[tuple[Channel, Channel, Channel]], Field(max_length=MAX_COLOURS)]
Name = Annotated[str, AfterValidator(_one_short_line)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0)]
Wavelength = Annotated[float, Field(ge=1, le=4096)]
Width = Annotated[int, Field(ge=4, le=512)]


def _as_spec(given: Any) -> PredicateSpec:
    return given if isinstance(given, PredicateSpec) else spec_in_yaml(yaml.safe_dump(given))


Predicates = Annotated[PredicateSpec, PlainValidator(_as_spec), PlainSerializer(spec_document)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Rule(Section):
    """Marks the pixels that meet all of its conditions."""

    colours: Colours | None = None
    except_colours: Colours = []
    rows: Span | None = None
    columns: Span | None = None
    on_lines_with: Colours | None = None  # the line shows one of these, within `columns`
    # These two judge each run: pixels side by side on a line that meet the conditions above.
    width: Span | None = None
    alone: bool | None = None  # whether it touches no other run, even at a corner
    # These two judge the pixel's blob: the whole region of its colour that it lies in.
    blob_width: Span | None = None
    blob_height: Span | None = None


class Concept(Section):
    name: Name
    # All but objects stay put. A gauge tells by its area, a signal by showing, a fixture nothing.
    kind: Literal["object", "gauge", "signal", "fixture"] = "object"
    full_area: Rate | None = None  # of a gauge, in pixels
    rules: list[Rule] = Field(default=[], max_length=MAX_RULES)

    @model_validator(mode="after")
    def _only_gauges_fill(self) -> Self:
        if (self.kind == "gauge") != (self.full_area is not None):
            raise ValueError(
                "a gauge needs `full_area`, its pixels when full, and nothing else does"
            )
        return self


class Environment(Section):
    """The defaults are the stock environment's: these for ALE, and no skipping for the rest."""

    id: str
    frame_skip: int = Field(default=4, ge=1, le=16)
    sticky_actions: Share = 0.25
    pool_frames: bool = False
    # For `gymnasium.make`. Never text, which some would take for a module or a file to load.
    options: dict[Name, StrictBool | StrictInt | StrictFloat] | None = Field(None, max_length=32)
    shrink: int | None = Field(default=None, ge=1, le=MAX_SHRINK)  # keeps every n-th pixel

    def message(self) -> models_pb2.Environment:
        options = json.dumps(self.options) if self.options else ""
        return models_pb2.Environment(**self.model_dump(exclude={"options"}), options=options)

    @model_validator(mode="before")
    @classmethod
    def _stock(cls, given: Any) -> Any:
        if isinstance(given, dict) and not is_atari(str(given.get("id"))):
            return {"frame_skip": 1, "sticky_actions": 0} | given
        return given

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if is_atari(self.id) and (self.options or (self.shrink or 1) > 1):
            raise ValueError("an ALE game takes no `options` or `shrink`")
        if not is_atari(self.id) and (self.sticky_actions or self.pool_frames):
            raise ValueError("only an ALE game takes `sticky_actions` and `pool_frames`")
        return self

    @model_validator(mode="after")
    def _has_frames_to_pool(self) -> Self:
        if self.pool_frames and self.frame_skip < 2:
            raise ValueError("pool_frames needs a frame_skip of 2 or more")
        return self


class Network(Section):
    architecture: Literal["sparse", "unguided", "paper", "cnn"] = "sparse"
    # Of `sparse`. Configs stored before there was a choice have 1; a new job gets NEWEST_REVISION.
    revision: Literal[1, 2] = 1
    patch_size: int = Field(default=SIDE, ge=PATCH_SIZES[0], le=PATCH_SIZES[-1])
    history: int | None = Field(default=None, ge=1, le=MAX_HISTORY)  # or the architecture's own
    keep: int = Field(default=64, ge=1, le=MAX_KEEP)  # K, the most patches kept in a frame
    # If set, each object votes once, in place of each patch: the most that vote in a frame.
    objects: int | None = Field(default=None, ge=1, le=MAX_KEEP)
    encoder_width: Width = 64
    policy_width: Width = 64
    object_radius: Rate = 13  # patches of one concept nearer than this, in pixels, are one object
    reach: float = Field(default=24, gt=0, le=MAX_REACH)  # the furthest that objects move in a step
    scenery: Literal["fixed", "changing"] = "fixed"  # whether the background changes colour
    facing: bool = False  # whether the policy is told which way the anchor points
    # In pixels. The policy is also told each place as waves of these lengths.
    wavelengths: list[Wavelength] | None = Field(default=None, max_length=8)
    # By action name. It steers the first games, where random play would never earn a reward.
    initial_bias: dict[str, float] = Field(default={}, max_length=MAX_ACTIONS)

    @property
    def guided(self) -> bool:
        """Whether it learns from annotations, and so needs them."""
        return self.architecture in ("sparse", "paper")


class Guidance(Section):
    guider_width: Width = 16
    frames: int = Field(default=200, ge=1, le=2000)  # of random play, for colour rules to label
    warm_up: int = Field(default=1000, ge=1, le=100_000)  # batches before PPO starts
    batches: int = Field(default=4, ge=1, le=64)  # in each PPO update
    learning_rate: Rate = 1e-3


class Learning(Section):
    """The settings that every learner has."""

    life_ends_round: ClassVar[bool]
    environments: int = Field(default=32, ge=1, le=512)
    horizon: int = Field(default=64, ge=2, le=512)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: Rate = 2e-3  # falls to zero over the run, as does `nudge`
    nudge: float = Field(default=0, ge=0, le=20)  # the mean rise in a favoured action's logit
    random_actions: Share = 0  # the share of steps on which a random action is played
    gauge_noise: Share = 0  # the standard deviation of each reading of a gauge, in training alone
    vote_cost: Share = 0.001  # for each unit of a concept's vote, so that none votes for another
    discount: Share = 0.99
    reward_unit: Rate | None = None  # the points that count as 1; without it, any reward does
    reward_ends_round: bool = False  # as in Pong, where nothing carries over from a point

    @property
    def steps_per_update(self) -> int:
        return self.environments * self.horizon


class Ppo(Learning):
    life_ends_round = True
    minibatches: int = Field(default=8, ge=1, le=256)
    epochs: int = Field(default=4, ge=1, le=32)
    entropy: Share = 0.01  # falls to zero over the run
    clip: Share = 0.2
    final_discount: Share | None = None  # if set, `discount` moves to it over the run
    gae_lambda: Share = 0.95
    clipped_steps: int = Field(default=0, ge=0)  # before `reward_unit` takes effect


class QLearning(Learning):
    life_ends_round = False
    learning_rate: Rate = 7e-4
    random_actions: Share = 0.01
    vote_cost: Share = 0.0002
    discount: Share = 0.995
    batches: int = Field(default=32, ge=1, le=1024)  # in each update
    batch_size: int = Field(default=256, ge=1, le=1024)
    replay_steps: int = Field(default=1_000_000, ge=1)  # or fewer, to fit MAX_REPLAY_BYTES
    learning_starts: int = Field(default=20_000, ge=0)  # steps in the replay, also after a resume
    n_steps: int = Field(default=6, ge=1, le=32)  # of rewards, before a target is bootstrapped
    target_period: int = Field(default=100, ge=1)  # batches between copies to the target network
    temperature: float = Field(default=0.03, ge=0.01, le=10)  # τ: the gap in Q of one logit
    munchausen: float = Field(default=0.9, ge=0, lt=1)  # α
    priority: Share = 0.5  # a step is drawn in proportion to its last error, to this power
    life_cost: float = Field(default=1, ge=0)


class GameConfig(Section):
    environment: Environment
    # An earlier concept wins a patch that two share, and is kept first.
    concepts: list[Concept] = Field(min_length=1, max_length=MAX_CONCEPTS)
    anchor: str | None = None  # the concept from which offsets are measured
    steps: int = Field(default=5_000_000, ge=1, le=10**9)
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["cpu", "cuda"] = "cpu"
    processes: int = Field(default=1, ge=1, le=64)
    network: Network = Network()
    guidance: Guidance = Guidance()
    learner: Literal["ppo", "q_learning"] = "ppo"  # which of these two sections applies
    ppo: Ppo = Ppo()
    q_learning: QLearning = QLearning()
    predicates: Predicates | None = None  # over the concept features, for `policylens play`

    @property
    def concept_names(self) -> list[str]:
        return [concept.name for concept in self.concepts]

    @property
    def learning(self) -> Learning:
        return self.ppo if self.learner == "ppo" else self.q_learning

    @property
    def _unused_section(self) -> str:
        return "q_learning" if self.learner == "ppo" else "ppo"

    @model_serializer(mode="wrap")
    def _without_unused_section(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if name != self._unused_section}

    def grid(self, spec: EnvironmentSpec) -> Grid:
        return spec.grid(self.network.patch_size)

    @field_validator("anchor")
    @classmethod
    def _names_a_concept(cls, anchor: str | None, known: ValidationInfo) -> str | None:
        names = [one.name for one in known.data.get("concepts", [])]
        if anchor is None or anchor in names:
            return anchor
        by_stem = {stem: name for name, stem in feature_stems(names).items()}
        if feature_stem(anchor) not in by_stem:
            raise ValueError(f"{anchor!r} is not one of the concepts: {', '.join(names)}")
        return by_stem[feature_stem(anchor)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        stems = feature_stems(self.concept_names)
        for first, second in combinations(self.concept_names, 2):
            if stems[first] == stems[second]:
                raise ValueError(
                    f"{first!r} and {second!r} count as the same name: each concept needs its own, "
                    "in more than capitals and punctuation"
                )
        if self.network.facing and self.anchor is None:
            raise ValueError("network.facing needs an anchor")
        if self.network.objects and self.network.architecture != "sparse":
            raise ValueError("network.objects is only for the architecture `sparse`")
        return self

    @model_validator(mode="after")
    def _suits_its_learner(self) -> Self:
        if (unused := self._unused_section) in self.model_fields_set:
            raise ValueError(
                f"the learner is {self.learner}: remove `{unused}`, or set `learner: {unused}`"
            )
        if self.learning.environments % self.processes:
            raise ValueError(f"{self.learner}.environments must be a multiple of processes")
        if self.learner == "ppo":
            if self.ppo.steps_per_update < 2 * self.ppo.minibatches * self.processes:
                raise ValueError("ppo.minibatches leaves fewer than two steps in a minibatch")
            return self
        if self.network.architecture != "sparse":
            raise ValueError("q_learning is only for the architecture `sparse`")
        if self.q_learning.batch_size % self.processes:
            raise ValueError("q_learning.batch_size must be a multiple of processes")
        return self

"""Which column is what: as the user maps them, else by the names that RL libraries give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from policylens_server.errors import InvalidInputError
from policylens_server.traces.clocks import measures_time
from policylens_server.traces.table import Column, Pictures, Table, composed, listing, plain, quote


@dataclass(frozen=True)
class Columns:
    """The user's mapping. A name stands for a column, or for all the parts of an array.

    An empty field leaves the choice to the reader.
    """

    features: tuple[str, ...] = ()  # only these, in this order
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # categories, even if they look like numbers
    action: str = ""
    episode: str = ""
    step: str = ""
    reward: str = ""
    value: str = ""
    terminated: str = ""
    truncated: str = ""
    done: str = ""  # the episode ends, one way or the other
    env: str = ""  # which copy of a vector environment
    probabilities: str = ""  # an array, or the prefix of a column per action
    q_values: str = ""  # likewise
    action_ranges: int = 0  # group the action as a continuous one, into this many ranges
    feature_names: tuple[str, ...] = ()  # new names for the features, in order
    roles: tuple[tuple[str, str], ...] = ()  # a column's name or `family`, and what it is
    # If it is read for a policy, the most values that that takes. It then needs no actions.
    policy_values: int = 0

    def having(self, *roles: str) -> list[str]:
        return [composed(name) for name, role in self.roles if role in roles]

    @property
    def lists_features(self) -> bool:
        return bool(self.features or self.having(FEATURE, CATEGORY))


# The first name of each role is ours, and wins over the others.
ROLES = {
    "action": ("action", "actions", "act", "acts"),
    "action_name": ("action_name",),
    "episode": (
        *("episode", "episodes", "episode_id", "episode_ids", "episode_index", "episode_idx"),
        *(
            "episode_number",
            "episode_num",
            "ep",
            "eps_id",
            "trajectory",
            "trajectory_id",
            "traj_id",
        ),
    ),
    "step": ("step", "steps", "t", "timestep", "timesteps", "step_id", "step_index", "frame_index"),
    "env": ("env", "env_id", "env_index", "env_idx"),
    "reward": ("reward", "rewards", "rew", "rews"),
    "value": ("value", "values", "state_value", "vf_preds"),
    "terminated": (
        "terminated",
        "terminateds",
        "terminations",
        "terminal",
        "terminals",
        "is_terminal",
    ),
    "truncated": ("truncated", "truncateds", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones", "is_last", "episode_terminals"),
    "start": ("episode_start", "episode_starts", "is_first"),
    "probabilities": (
        "prob",
        "probs",
        "probability",
        "probabilities",
        "action_prob",
        "action_probs",
    ),
    "q_values": ("q", "q_value", "q_values", "qs"),
}
FEATURE, CATEGORY, UNUSED, AMOUNTS = OTHER_ROLES = ("feature", "category", "unused", "amounts")
# These could as well name a feature, so the user is told when one is taken for its role.
_DOUBTFUL = ("t", "steps", "ep", "trajectory", "terminal", "timeout")
PER_ACTION = ("probabilities", "q_values")
OBSERVATIONS = ("obs", "observation", "observations", "state", "states")
# Logged beside the state, but made from the action or the future: as features they would let a
# summary explain the action by itself.
BY_PRODUCTS = (
    *("log_prob", "log_probs", "logp", "action_logp", "logit", "logits", "entropy"),
    *("advantage", "advantages", "return", "returns", "episode_return", "total_reward"),
    *("cumulative_reward", "info", "infos", "seed", "timestamp", "global_step", "index"),
    *(f"{prefix}_{name}" for prefix in ("next", "new") for name in OBSERVATIONS),
)
OUTCOMES = ("reward", "terminated", "truncated", "done")  # of a step, known only after it
# What follows a step in TorchRL and LeRobot, and the header of a ROS message.
_BY_PRODUCT_FIELDS = re.compile(r"^next\.|/header/")
STACKED = (
    "as if episodes or environments were stacked; "
    "give each step its own row, with an `episode` or `env` array"
)
# What pandas, R and spreadsheets call the row number.
_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1")


@dataclass
class Layout:
    features: list[Column] = field(default_factory=list)
    unused: list[Column] = field(default_factory=list)  # with no role, and not ignored
    roles: dict[str, list[Column]] = field(default_factory=dict)
    categorical: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def one(self, role: str) -> Column | None:
        columns = self.roles.get(role, [])
        if len(columns) > 1:
            raise InvalidInputError(
                f"the {role} must be one value a step, not {listing(c.name for c in columns)}; "
                "give each step of each environment its own row, with an `env` column"
            )
        return columns[0] if columns else None

    def leave_out(self, columns: Sequence[Column], why: str) -> bool:
        """Takes them out of the features with a note, unless no feature would be left."""
        rest = _without(self.features, columns)
        if not 0 < len(rest) < len(self.features):
            return False
        gone = _without(self.features, rest)
        self.features, self.unused = rest, self.unused + gone
        names = listing(column.name for column in gone)
        self.notes.append(f"{why}, and not used unless named in `features`: {names}.")
        return True


def lay_out(table: Table, mapping: Columns) -> Layout:
    def required(option: str, names: Sequence[str]) -> list[Column]:
        chosen = []
        for name in map(composed, names):
            found = [c for c in table.columns if c.source and feature_name(c) == name]
            found = found or [c for c in table.columns if c.label == name]
            if option in ROLES or not found:  # else as a summary names it: `speed` for `obs.speed`
                found = find(table.columns, name, any_suffix=option in PER_ACTION) or found
            if not found:
                raise InvalidInputError(
                    f"there is no column {quote(name)} (given as `{option}`); {_present(table)}"
                )
            chosen += found
        return chosen

    layout = Layout(features=required("features", mapping.features), notes=list(table.notes))
    layout.categorical = {c.name for c in required("categorical", mapping.categorical)}
    for role in ROLES:
        if name := getattr(mapping, role, ""):
            layout.roles[role] = required(role, [name])
    _give_roles(table, mapping, layout)
    taken = [*required("ignore", mapping.ignore), *(c for r in layout.roles.values() for c in r)]
    layout.features = _without(layout.features, taken)
    free = _without(table.columns, taken + layout.features + layout.unused)
    free = [column for column in free if not _INDEX.fullmatch(column.name)]

    for role in ROLES:
        if role not in layout.roles and (found := _guess(free, role, layout)):
            layout.roles[role] = found
            free = _without(free, found)
    if "action" not in layout.roles and not mapping.policy_values:
        raise InvalidInputError(
            f"there is no action column; {_present(table)}. Name it with the `action` option"
        )
    if not mapping.lists_features:
        layout.features = _guess_features(free)
        pictures = [column for column in layout.features if isinstance(column.cells, Pictures)]
        if 0 < len(pictures) < len(layout.features):
            layout.features, free = _without(layout.features, pictures), _without(free, pictures)
            layout.notes.append(f"Left out, as images: {listing(c.name for c in pictures)}.")
        if rest := _without(free, layout.features):
            names = dict.fromkeys(column.source or column.name for column in rest)
            layout.notes.append(f"Not used, unless named in `features`: {listing(names)}.")
    layout.unused += _without(free, layout.features)
    if not layout.features:
        raise InvalidInputError(f"there is no column left to describe the state; {_present(table)}")
    return layout


def family(name: str) -> str:
    """`obs_*` for `obs_0`, `obs_1` and so on. Any other name is its own."""
    return re.sub(r"(?<=.)(?<!\d)\d+(?=\]?$)", "*", name)


def _give_roles(table: Table, mapping: Columns, layout: Layout) -> None:
    given = {composed(name): role for name, role in mapping.roles}
    if not given:
        return
    if unknown := set(given.values()) - {*ROLES, *OTHER_ROLES}:
        roles = ", ".join((*OTHER_ROLES, *ROLES))
        raise InvalidInputError(f"there is no role {quote(min(unknown))}; there are {roles}")
    if absent := given.keys() - {n for c in table.columns for n in (c.name, family(c.name))}:
        raise InvalidInputError(f"there is no column {quote(min(absent))}; {_present(table)}")
    for column in table.columns:
        role = given.get(column.name) or given.get(family(column.name))
        if role in (FEATURE, CATEGORY):
            layout.features.append(column)
            layout.categorical.update([column.name] * (role == CATEGORY))
        elif role == UNUSED:
            layout.unused.append(column)
        elif role:
            layout.roles.setdefault("action" if role == AMOUNTS else role, []).append(column)


def find(columns: Sequence[Column], name: str, *, any_suffix: bool = False) -> list[Column]:
    """The column of that name, else the parts of that array, else `name_0`, `name_1` and so on.

    A ROS topic stands for its fields: `/cmd_vel` for `/cmd_vel/linear/x` and the rest.
    """
    wanted = plain(name)
    return (
        [c for c in columns if c.name == name]
        or [c for c in columns if c.source and plain(c.source) == wanted]
        or [c for c in columns if wanted and plain(c.name) == wanted]
        or [c for c in columns if _is_part(c, wanted, any_suffix)]
        or [c for c in columns if "/" in name and c.name.startswith(f"{name.rstrip('/')}/")]
    )


def split(name: str) -> list[tuple[str, str]]:
    """Each way to read a name as a prefix and a suffix: `action_prob_left`, `q[0]`, `q0`."""
    joints = re.finditer(r"[\s_./\[]|(?<=[^\W\d_])(?=\d+$)", name)
    return [(name[: j.start()], name[j.end() :].removesuffix("]")) for j in joints]


def _is_part(column: Column, prefix: str, any_suffix: bool) -> bool:
    ways = split(column.name)
    return any(plain(head) == prefix and (any_suffix or tail.isdecimal()) for head, tail in ways)


def is_observed(column: Column) -> bool:
    """Whether the file declares it a part of the observation, as `obs.hour` or `obs_3`."""
    heads = [head for head, tail in split(column.name) if tail.isdecimal()]
    return any(plain(name) in OBSERVATIONS for name in (column.source, column.name, *heads))


def feature_name(column: Column) -> str:
    """`obs.speed` is `speed`, and the parts of any array of observations are `obs_0`, `obs_1`…"""
    if plain(column.source) not in OBSERVATIONS:
        return column.name
    rest = column.name.removeprefix(column.source)
    return rest[1:] if rest.startswith(".") else f"obs{rest}"


def name_observations(table: Table) -> Table:
    """Apply the names that a file gives to the parts of its observations."""
    if not table.feature_names:
        return table
    parts = [c for c in table.columns if plain(c.source or c.name) in OBSERVATIONS]
    if len(parts) != len(table.feature_names):
        raise InvalidInputError(
            f"it has {len(table.feature_names)} feature_names for {len(parts)} values "
            "in each observation"
        )
    renamed = [
        Column(f"{c.source or c.name}.{name}", c.cells, c.source or c.name)
        for c, name in zip(parts, table.feature_names, strict=True)
    ]
    return replace(table, columns=renamed + _without(table.columns, parts))


def _guess(free: list[Column], role: str, layout: Layout) -> list[Column]:
    # Beside `next.done`, TorchRL's own `done` is of the state before the step, and is never set.
    under_next = [c for c in free if re.fullmatch(rf"next\.{role}(_\d+)?", c.name)]
    if under_next and role in OUTCOMES:
        return under_next
    matches = {}
    for name in ROLES[role]:
        if role in PER_ACTION:
            found = find([c for c in free if plain(c.name) != plain(name)], name, any_suffix=True)
            found = found if len(found) > 1 else []
        elif role == "action":
            found = find(free, name)
        else:  # `value_1` and `t2` are features
            found = [c for c in free if plain(name) in (plain(c.name), plain(c.source))]
            found = [c for c in found if role != "step" or not measures_time(c)]
        if found and name == ROLES[role][0]:
            return found
        if found:
            matches[tuple(column.name for column in found)] = found
    if len(matches) > 1:
        raise InvalidInputError(
            f"more than one column could be the {role}: {listing(names[0] for names in matches)}; "
            "name the other in `ignore` or `features`"
        )
    found = next(iter(matches.values()), [])
    if found and plain(found[0].name) in _DOUBTFUL:
        layout.notes.append(
            f"Column {quote(found[0].name)} is taken as `{role}`; "
            "if it is not, name it in `features`."
        )
    return found


def _guess_features(free: list[Column]) -> list[Column]:
    if observed := [column for column in free if plain(column.source) in OBSERVATIONS]:
        return observed
    names = {plain(column.name) for column in free}
    # Left over when another column has the role, or a lone `prob`, which is of the action taken.
    spare = {plain(name) for role in ROLES.values() for name in role} - {"q", *_DOUBTFUL}
    by_products = set(map(plain, (*BY_PRODUCTS, *ROLES["action"])))

    def is_by_product(column: Column) -> bool:
        name = plain(column.name)
        stems = {name, plain(column.source)}
        stems |= {plain(head) for head, tail in split(column.name) if tail.isdecimal()}
        is_next = {name.removeprefix("next"), name.removesuffix("next")} - {name}
        is_field = _BY_PRODUCT_FIELDS.search(column.name)
        return bool(stems & by_products or is_next & names or is_field) or name in spare

    return [column for column in free if not is_by_product(column)]


def _without(columns: Sequence[Column], others: Sequence[Column]) -> list[Column]:
    gone = set(map(id, others))
    return [column for column in columns if id(column) not in gone]


def _present(table: Table) -> str:
    return f"the columns are {listing(dict.fromkeys(c.source or c.name for c in table.columns))}"

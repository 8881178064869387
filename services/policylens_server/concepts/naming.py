"""Plain names for what discovery finds, and a starter predicate spec over them."""

import colorsys
from collections import Counter
from collections.abc import Iterator, Sequence

from policylens.v1.summary_pb2 import Predicate, PredicateGroup
from policylens_server.concepts.blobs import unpack
from policylens_server.concepts.movers import Mover
from policylens_server.configs.schema import Concept, GameConfig
from policylens_server.explain.features import feature_stems

# Each name's last hue, in degrees.
HUES = {"red": 14, "orange": 42, "yellow": 70, "green": 165, "cyan": 195, "blue": 255}
HUES |= {"purple": 295, "pink": 345}
DESCRIBED = 4  # concepts besides the anchor, that the starter spec speaks of


def colour_name(colour: tuple[int, int, int]) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*(channel / 255 for channel in colour))
    if value < 0.15:
        return "black"
    if saturation < 0.15:
        return "white" if value > 0.8 else "grey"
    name = next((name for name, last in HUES.items() if 360 * hue <= last), "red")
    return "brown" if name == "orange" and value < 0.65 else name


def mover_name(mover: Mover) -> str:
    """Such as "small white mover"."""
    motion, areas = mover.main.motion, Counter[str]()
    for part in mover.parts:  # bright colours count for more, since a dark one is often an outline
        areas[colour_name(unpack(part.colour))] += part.area * (1 + max(unpack(part.colour))) ** 2
    ((colour, area),) = areas.most_common(1)
    colour = colour if area >= 0.4 * areas.total() else "multicoloured"
    if mover.is_anchor:
        return f"{colour} player"
    share = mover.size[0] * mover.size[1] / (motion.height * motion.width)
    size = "small " if share < 0.001 else "large " if share > 0.012 else ""
    return f"{size}{colour} mover"


def numbered(concepts: Sequence[Concept]) -> list[Concept]:
    """With a number after each name that an earlier concept has."""
    seen, renamed = Counter[str](), []
    for concept in concepts:
        seen[concept.name] += 1
        number = f" {seen[concept.name]}" if seen[concept.name] > 1 else ""
        renamed.append(concept.model_copy(update={"name": concept.name + number}))
    return renamed


def starter_groups(config: GameConfig) -> list[PredicateGroup]:
    """Where the nearest of each concept is. Within half a patch, it is in line."""
    concepts, anchor, near = config.concepts, config.anchor, config.network.patch_size // 2
    others = [one for one in concepts if one.name != anchor and one.kind in ("object", "gauge")]
    stems = feature_stems(config.concept_names)
    return [
        PredicateGroup(name=name, predicates=[Predicate(text=t, when=w) for t, w in said.items()])
        for concept in others[:DESCRIBED]
        for name, said in _sayings(concept, anchor, near, stems)
    ]


def _sayings(
    concept: Concept, anchor: str | None, near: int, stems: dict[str, str]
) -> Iterator[tuple[str, dict[str, str]]]:
    name, stem = concept.name, stems[concept.name]
    if concept.kind == "gauge":
        yield (
            name,
            {f"{name} low": f"{stem}_level < 0.3", f"{name} not low": f"{stem}_level >= 0.3"},
        )
        return
    origin = f"the {anchor}" if anchor else "the middle"
    seen = f"{stem}_count > 0" + (f" and {stems[anchor]}_count > 0" if anchor else "")
    yield (
        f"{name}, across",
        {
            f"no {name} in view": f"{stem}_count == 0",
            f"{name} left of {origin}": f"{stem}_dx < -{near}",
            f"{name} in line with {origin}": f"{seen} and abs({stem}_dx) <= {near}",
            f"{name} right of {origin}": f"{stem}_dx > {near}",
        },
    )
    yield (
        f"{name}, up and down",
        {
            f"{name} above {origin}": f"{stem}_dy < -{near}",
            f"{name} level with {origin}": f"{seen} and abs({stem}_dy) <= {near}",
            f"{name} below {origin}": f"{stem}_dy > {near}",
        },
    )

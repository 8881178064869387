"""An episode as one HTML page: the explained video, in step with the policy graph."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from policylens.v1.inference_pb2 import EpisodeHeader, EpisodeStep
from policylens.v1.models_pb2 import Model
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import GraphView
from policylens_server.render.overlay import COLOURS
from policylens_server.render.pages import render_template

RATE = 15  # steps a second of video: Atari's own speed at frame skip 4
JUMPS = 5  # of each kind


@dataclass(frozen=True)
class Moment:
    """What the page keeps of a step."""

    node: int
    sentence: str
    margins: list[float]  # of each concept, then of the bias
    value: float
    reward: float
    entropy: float

    @staticmethod
    def of(step: EpisodeStep) -> "Moment":
        explanation, reasons = step.explanation, step.explanation.reasons
        log_policy = np.array(explanation.logits) - np.logaddexp.reduce(explanation.logits)
        return Moment(
            node=step.node,
            sentence=reasons.sentence,
            margins=[
                round(margin, 1) for margin in (*reasons.concept_margins, reasons.bias_margin)
            ],
            value=explanation.value,
            reward=step.reward,
            entropy=float(-np.exp(log_policy) @ log_policy),
        )


def episode_page(
    model: Model, header: EpisodeHeader, moments: Sequence[Moment], video: bytes
) -> str:
    sentences = {
        text: index for index, text in enumerate(dict.fromkeys(m.sentence for m in moments))
    }
    summaries = [header.summary, *header.other_summaries]
    # Value drops when an expected reward is collected, which is not a setback.
    setbacks = [after.value - now.value + np.sign(now.reward) for now, after in pairwise(moments)]
    return render_template(
        "episode.html",
        title=header.title or model.name,
        model=model,
        steps=len(moments),
        score=sum(moment.reward for moment in moments),
        video=base64.b64encode(video).decode(),
        voters=[*zip(model.concepts, COLOURS, strict=False), ("Bias", "#9aa4b5")],
        graphs=[(GraphView(one), inline_svg(one, f"graph{n}")) for n, one in enumerate(summaries)],
        critical=_lowest([moment.entropy for moment in moments]),
        setbacks=_lowest(setbacks),
        data={
            "rate": RATE,
            "sentences": list(sentences),
            "steps": [[m.node, sentences[m.sentence], m.margins] for m in moments],
            "labels": {node.id: node.label for node in header.summary.nodes},
        },
    )


def _lowest(scores: Sequence[float]) -> list[int]:
    """The steps with the lowest scores, at least two seconds apart, in order."""
    picked: list[int] = []
    for step in np.argsort(scores, kind="stable").tolist():
        if all(abs(step - other) >= 2 * RATE for other in picked):
            picked.append(step)
            if len(picked) == JUMPS:
                break
    return sorted(picked)

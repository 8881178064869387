"""`policylens audit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.output import Json, as_dict, check_suffix, note, print_table, progress_bar
from policylens_cli.train import Annotations, uploaded

app = typer.Typer()


@app.command()
def audit(
    model: str,
    decisions: Annotated[int, typer.Option(min=1, max=1000, help="How many to examine.")] = 30,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    annotations: Annotations = "",
    out: Annotated[Path | None, typer.Option(help="A PNG of each method's maps.")] = None,
    as_json: Json = False,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Measure whether a model's explanations match the labels, and are true of its decisions."""
    check_suffix(out, ".png")
    with connect(server, "inference", "training") as client, progress_bar() as advance:
        report = client.audit(
            model,
            decisions=decisions,
            seed=seed,
            annotations=uploaded(client, annotations),
            on_progress=lambda now: advance(now.stage, now.done, now.total, ""),
        )
    if out:
        out.write_bytes(report.figure)
        note(f"wrote {out}")
    if as_json:
        print(json.dumps({k: v for k, v in as_dict(report).items() if k != "figure"}, indent=2))
        return
    print(f"{report.model}, {report.decisions} decisions; mask IoU {_share(report, 'mask_iou')}\n")
    if report.concepts:
        print_table(
            ("CONCEPT", "PATCHES", "IOU", "ACCURACY"),
            [
                (c.concept, c.labelled_patches, _share(c, "iou"), _share(c, "accuracy"))
                for c in report.concepts
            ],
        )
        print()
    print_table(
        ("METHOD", "ALIGNMENT", "FALL", "MS", "PROBABILITY WITH 0-8 PATCHES PAINTED OUT"),
        [
            (
                m.name,
                _share(m, "iou"),
                f"{m.fall:.3f}",
                f"{1000 * m.seconds:,.1f}" if m.HasField("seconds") else "-",
                " ".join(f"{p:.2f}" for p in m.probabilities),
            )
            for m in report.methods
        ],
    )
    if report.blamed:
        print(
            f"\nSentences that blame a concept: {report.blamed}. Giving it a typical state lowers "
            f"the margin in {report.lowered_by_typical_state:.0%} of them."
        )
    print("", *report.notes, sep="\n")


def _share(message: Any, field: str) -> str:
    return f"{getattr(message, field):.3f}" if message.HasField(field) else "-"

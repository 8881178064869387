"""Learning curves: a row for each plotted update."""

import csv
import io

COLUMNS = (
    *("steps", "seconds", "return", "policy_loss", "value_loss", "entropy", "explanation_loss"),
    *("approx_kl", "clip_fraction", "explained_variance"),
)
Curve = list[dict[str, float]]  # a row leaves out what was not measured


def to_csv(curve: Curve) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in curve:
        writer.writerow({name: f"{value:.5g}" for name, value in row.items()} | _counts(row))
    return text.getvalue().encode()


def from_csv(data: bytes) -> Curve:
    rows = csv.DictReader(io.StringIO(data.decode()))
    return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]


def _counts(row: dict[str, float]) -> dict[str, str]:
    return {"steps": f"{row['steps']:.0f}", "seconds": f"{row['seconds']:.1f}"}

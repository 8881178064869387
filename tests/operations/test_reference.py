"""Holds the tables of docs/settings.md and docs/monitoring.md to the code."""

import pkgutil
import re
from pathlib import Path

from policylens_server.settings import Settings
from policylens_server.telemetry import metrics

DOCS = Path(__file__).parents[2] / "docs"
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def rows(page, heading):
    """Of the section's first table, without its header and its bold subheadings."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    cells = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]
    return [row for row in cells if not row[0].startswith("**")]


def test_every_setting_is_listed_with_its_default():
    stated = {name: default for name, default, _ in rows("settings.md", "Server settings")}
    assert stated.keys() == Settings.model_fields.keys()
    stated["store"] = str(Path(stated["store"]).expanduser())
    read = Settings(**{name: None if text == "unset" else text for name, text in stated.items()})
    for name, field in Settings.model_fields.items():
        assert getattr(read, name) == field.get_default(call_default_factory=True), name


def test_fixed_limits_are_as_stated():
    limits = rows("settings.md", "Fixed limits")
    assert len(limits) > 20
    for _, figure, constant in limits:
        number, _, unit = figure.replace(",", "").partition(" ")
        actual = pkgutil.resolve_name(f"policylens_server.{constant}")
        assert actual == int(number) * UNITS.get(unit, 1), constant


def test_every_metric_is_listed():
    stated = [
        (name, kind, re.findall(r"\w+", labels))
        for name, kind, labels, _ in rows("monitoring.md", "Metrics")
    ]
    assert stated == [(metric.name, metric.kind, list(metric.labels)) for metric in metrics.ALL]

"""Fills the templates. Everything put into one is escaped."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policylens_common.display import STATIC, percent
from policylens_server.render.graph_view import printable

if TYPE_CHECKING:
    import jinja2


def render_template(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def write_template(path: Path, template: str, **values: Any) -> None:
    """For a page too large to hold in memory."""
    _environment().get_template(template).stream(**values).dump(str(path), "utf-8")


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # slow to load

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), STATIC]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, printable=printable)
    return environment

"""The manual as a site: `make docs`. Its source is the checkout, so that links work in both."""

import inspect
import pkgutil
import re
import subprocess
import sys

import policylens

project, release = "PolicyLens", policylens.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/*.ipynb"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme, html_title = "furo", "PolicyLens"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 4
suppress_warnings = ["misc.highlighting_failure"]

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True

default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autoclass_content = "both"
napoleon_use_param = False

STREAMS = ("_inference.Stream", "_many.ManyStream", "_aio.AsyncStream", "_aio.AsyncManyStream")


def contents(readme):
    """The sidebar is the README's table of pages."""
    sections = {}
    table = readme.partition("\n## Manual\n")[2]
    for audience, pages in re.findall(r"^\| *(.*?) *\| (\[.*?) \|", table, re.MULTILINE):
        section = sections.setdefault(audience or list(sections)[-1], [])
        section += re.findall(r"\]\((.+?)\)", pages)
    return "".join(
        f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n" + "\n".join(pages) + "\n```\n"
        for caption, pages in sections.items()
    )


def sdk_reference(_):
    def entry(title, directive, *options):
        return f"\n## {title}\n\n```{{eval-rst}}\n.. {directive}\n" + "".join(options) + "```\n"

    members = "   :members:\n", "   :inherited-members: Sequence, Wrapper, Env, BaseException\n"
    names = sorted(policylens.__all__, key=lambda name: (name[0].isupper(), name != "Client", name))
    text = ""
    for name in [*names, *STREAMS]:
        is_class = inspect.isclass(pkgutil.resolve_name(f"policylens.{name}"))
        directive = f"auto{'class' if is_class else 'function'}:: policylens.{name}"
        text += entry(name.rpartition(".")[2], directive, *members * is_class)
    for module in pkgutil.iter_modules(policylens.__path__):
        if not (module.ispkg or module.name.startswith("_") or module.name == "recorder"):
            name = f"policylens.{module.name}"
            text += entry(name, f"automodule:: {name}", members[0])
    return text


def command_reference(_):
    command = [sys.executable, "-m", "typer", "policylens_cli.main", "utils", "docs"]
    text = subprocess.check_output([*command, "--name", "policylens"], text=True)
    return text.partition("\n")[2]  # without its title


def complete(app, page, source):
    generate = {"README": contents, "docs/sdk": sdk_reference, "docs/command": command_reference}
    if page in generate:
        source[0] += generate[page](source[0])
    # A site has no page for a folder of the checkout.
    source[0] = re.sub(r"\[([^\]]+)\]\(\.\./[^)]+/\)", r"\1", source[0])


def setup(app):
    app.connect("source-read", complete)

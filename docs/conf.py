"""Builds the manual, with no network: sphinx-build -W docs build/docs"""

import dataclasses
import subprocess
import sys
from typing import Protocol

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

import jaxdial
from jaxdial.settings import Configurable

project = "jaxdial"
release = jaxdial.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "exclude-members": "replace, parent, name, scope",  # flax adds these to every class
}
autodoc_typehints = "none"  # Expanded, JAX's aliases would fill the page.
napoleon_use_ivar = True


class CommandOutput(SphinxDirective):
    """What `jaxdial ARGUMENTS` prints, so that the help is written once."""

    required_arguments = 1
    final_argument_whitespace = True

    def run(self):
        command = [sys.executable, "-X", "utf8", "-m", "jaxdial", *self.arguments[0].split()]
        text = subprocess.check_output(command, encoding="utf-8")
        return [nodes.literal_block(text, text, language="text")]


def short_signature(app, what, name, value, options, signature, returned):
    """Leaves out the settings, which are listed below it, and the arguments of a protocol."""
    if what != "class":
        return None
    if Protocol in value.__bases__:
        return "", None
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    if issubclass(value, Configurable) or any("doc" in field.metadata for field in fields):
        needs_task = any(field.name == "env" for field in fields)
        return "(env, **settings)" if needs_task else "(**settings)", None
    return None


def setup(app):
    app.connect("autodoc-process-signature", short_signature)
    app.add_directive("jaxdial", CommandOutput)

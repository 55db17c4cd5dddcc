"""Sphinx settings."""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import sklpg

project, release = "sklpg", sklpg.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "py:obj"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": r"(^|[/\\])(?!plot_)\w+\.py$",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}

html_theme = "pydata_sphinx_theme"
html_title = "sklpg"
html_show_copyright = html_show_sourcelink = False
html_sidebars = {"benchmarks": [], "contributing": []}
html_math_renderer = "mathml"


def write_mathml(writer, node):
    block = isinstance(node, nodes.math_block)
    math = tex2mathml(node.astext(), as_block=block)
    writer.body.append(
        f'<div style="overflow: auto; padding: 0.6em">{math}</div>' if block else math
    )
    raise nodes.SkipNode


def link_to_gallery(app, docname, source):
    """Pages link to the example scripts, as a code host needs. Here, use their gallery pages."""
    source[0] = re.sub(
        r"\]\(((?:\.\./)*)\.\./examples(?:/(plot_\w+)\.py|/README\.rst|/)?\)",
        lambda link: f"]({link[1]}auto_examples/{link[2] or 'index'}.rst)",
        source[0],
    )


def setup(app):
    app.connect("source-read", link_to_gallery)
    # Browsers draw MathML themselves, so the manual reads the same offline.
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))

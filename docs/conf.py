"""Sphinx's settings for `make docs`.

The site is built from the repository's root, so a link between two pages is the same in both.
"""

import shutil
from pathlib import Path

# The sidebar. The build fails if a page is missing here, or if one that is listed does not exist.
NAVIGATION = {
    "Start": "docs/tutorial",
    "Guides": "docs/chats docs/pretrain docs/tasks docs/forecast",
    "Topics": "docs/dataset docs/planning docs/windows docs/prepare docs/distributed "
    "docs/frameworks docs/classic",
    "Look-up": "docs/reference docs/formats docs/compatibility docs/benchmarks",
    "Project": "CHANGELOG CONTRIBUTING",
}

project = html_title = "fastbatch"
root_doc = "README"
include_patterns = ["*.md", "docs/*.md"]
exclude_patterns = [".*", "build"]  # large folders that need not be searched
extensions = ["myst_parser"]
myst_heading_anchors = 6
smartquotes = False  # it would turn the two hyphens of an option into a dash

html_theme = "furo"
html_copy_source = html_show_copyright = html_use_index = False
html_static_path = html_css_files = ["site.css"]


def adapt_page(app, page, source):
    """Adds what only Sphinx understands, so that the files stay plain Markdown."""
    source[0] = source[0].replace("```text\n>>>", "```pycon\n>>>")
    if page == root_doc:
        for caption, pages in NAVIGATION.items():
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *pages.split(), "```"]
            source[0] += "\n" + "\n".join(lines) + "\n"


def write_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", adapt_page)
    app.connect("build-finished", write_index)

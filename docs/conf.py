"""Sphinx's settings for the manual's site: python3 tasks.py docs.

The source folder is the repository's root, so that a link means the same in the site as in a clone.
"""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]

project = "beliefkit"
release = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]

extensions = ["myst_parser"]
myst_heading_anchors = 4
smartquotes = False

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["site/static"]
html_css_files = ["manual.css"]
html_extra_path = ["site/index.html"]
html_show_sphinx = html_copy_source = html_show_copyright = html_use_index = False


def add_sidebar(app, name, source):
    """The sidebar is the README's table of pages. A page that the table lacks fails the build."""
    if name != root_doc:
        return
    source[0] += "\n```{toctree}\n:hidden:\nGallery <self>\nInstall </README>\n```\n"
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    for group, cell in re.findall(r"^\| (.*?) \| (.*\.md\).*)", table, re.MULTILINE):
        links = re.findall(r"\[([^]]*)\]\(([^)]*)\.md\)", cell)
        entries = "".join(f"{text[0].upper()}{text[1:]} </{page}>\n" for text, page in links if page != root_doc)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {group}\n{entries}```\n"


def setup(app):
    app.connect("source-read", add_sidebar)

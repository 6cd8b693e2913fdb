"""Reads the manual's Markdown."""

import re

from cli.driver import ROOT
from markdown_it import MarkdownIt

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def commands(page):
    """The lines of its `sh` blocks, without their comments."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r"\s+#.*", "", line) for line in lines]


def links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    return [token.attrs[key] for token in inline for key in ("href", "src") if key in token.attrs]


def anchors(page):
    """Of its headings, as GitHub spells them."""
    parsed = tokens(page)
    titles = [title.content for start, title in zip(parsed, parsed[1:]) if start.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

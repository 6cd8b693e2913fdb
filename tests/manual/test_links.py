"""Every link leads somewhere, and every page can be reached."""

import re

from cli.driver import ROOT
from manual.pages import PAGES, anchors, links


def local_links(page):
    """Each as the file and the anchor that it names."""
    for link in links(page):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def test_each_link_names_a_file_and_a_heading_that_exist():
    broken = [
        f"{page.relative_to(ROOT)} -> {target.relative_to(ROOT)}#{anchor}"
        for page in PAGES
        for target, anchor in local_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_each_page_is_linked_from_the_readme_or_the_references_index():
    indexes = [ROOT / "README.md", ROOT / "docs/reference/README.md"]
    listed = {target for index in indexes for target, _ in local_links(index)}
    assert set(PAGES) - listed == {ROOT / "README.md"}


def test_each_page_that_the_code_names_exists():
    patterns = ["crates/*/src/**/*.rs", "python/**/*.py", "examples/*.*", "scripts/*", "justfile"]
    sources = [path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []

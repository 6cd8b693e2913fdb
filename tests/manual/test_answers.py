"""The answers that the manual shows are laid out as today's are."""

import re

from cli.driver import ROOT
from manual.pages import blocks

SHOWN_ON = ["README.md", "docs/walkthrough.md", "docs/finetuning.md", "docs/slow-loader.md"]


def labels(text):
    return set(re.findall(r"(?m)^(Switch to |[A-Z][a-z]+(?: [a-z]+)?: )", text))


def test_each_label_of_a_shown_answer_is_still_printed():
    snapshots = (ROOT / "tests/snapshots/expected").glob("*.txt")
    printed = labels("\n".join(path.read_text() for path in snapshots))
    for page in SHOWN_ON:
        shown = labels("\n".join(blocks(ROOT / page, "text")))
        assert shown and shown <= printed, page

"""docs/reference/options.md is what the command line's definition says."""

import re

from cli.driver import ROOT

PAGE = ROOT / "docs/reference/options.md"


def test_the_options_page_has_not_drifted(here, request):
    now = here.run("--options-page").stdout
    if request.config.getoption("--update-snapshots"):
        PAGE.write_text(now)
    assert PAGE.read_text() == now, "run `just snapshots`"


def test_it_has_every_command_and_each_flag_of_its_help(here):
    sections = dict(re.findall(r"(?ms)^## (\S+)\n(.*?)(?=^## |\Z)", here.run("--options-page").stdout))
    listed = here.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    assert set(sections) == set(re.findall(r"(?m)^  (\S+)", listed)) - {"help"}
    for command, section in sections.items():
        rows = section + sections["grid"] * ("(#grid)" in section)
        flags = re.findall(r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)", here.run(command, "--help-all").stdout)
        assert set(flags) - {"--help", "--verbose"} <= set(re.findall(r"(?m)^\| `(--[\w-]+)", rows))

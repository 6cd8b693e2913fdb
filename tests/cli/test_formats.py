"""CSV and Markdown tell what JSON tells, and foreign text stays text in them."""

import csv
import io
import re

import pytest
from cli.driver import fake, wait_for
from markdown_it import MarkdownIt

GRID = ["grid", "--batch", "8..64", "--workers", "0,2", "--out", "out"]
JOB = "die(CUDA_OOM) if b > 16 else steps(peak_vram_mb=100 * b, total_vram_mb=8000)"
MARKUP = "<img src=x> | **bold** _it_ [link](page) ![picture](p) `code` ``` &amp; ~~gone~~ \\* # end"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def test_csv_has_every_cell_and_key_of_the_json(here):
    report = here.json(*GRID, *fake(JOB))
    lines = rows(here.run("report", "out", "--format", "csv").stdout)
    assert len(lines) == len(report["trials"]) == 8
    assert set(lines[0]) == set(report["best"]) - {"axes"} | {"best"}
    for line, cell in zip(lines, report["trials"]):
        assert (int(line["batch_size"]), line["status"]) == (cell["batch_size"], cell["status"])
        assert (float(line["ips"]) if line["ips"] else None) == cell["ips"]
        assert line["best"] == str(cell == report["best"]).lower()


@pytest.mark.parametrize("start", ["=", "+", "-", "@", " ="])
def test_csv_holds_no_formula(here, start):
    text = start + 'SUM(1,"2")'
    job = fake(f"record(ips=9) if b == 8 else record(status='CRASH', error={text!r})", output=True)
    grid = ["grid", "--batch", "8,16", "--workers", "0", "--axis", "kind==A1,-1", "--format", "csv"]
    lines = rows(here.run(*grid, *job, "{kind}").stdout)
    assert {line["axis_kind"] for line in lines} == {"'=A1", "-1"}
    assert text.strip() in lines[-1]["error"]
    fields = {field.lstrip() for line in lines for field in line.values()} - {"-1"}
    assert not [field for field in fields if field.startswith(tuple("=+-@"))]


def test_markdown_leads_with_the_recommendation(here):
    html = rendered(here.run(*GRID, "--format", "md", *fake(JOB)).stdout)
    assert html.startswith("<h1>Best: batch 16, 2 workers: 400 samples/s")
    assert html.count("<table>") == 3
    assert "<strong>400</strong>" in html and "gradient accumulation" in html


def test_foreign_text_makes_no_markdown(here):
    job = fake(f"steps() if b == 8 else die('RuntimeError: ' + {MARKUP!r})\n#\n'''\n```\n<h4>\n'''")
    html = rendered(here.run(*GRID, "--format", "md", *job).stdout)
    assert MARKUP.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") in html
    assert not re.findall(r"<(?:img|a|em|s|h4)\b", html)


@pytest.mark.parametrize("form", ["table", "csv", "md", "html"])
def test_no_format_passes_on_what_a_terminal_obeys(here, form):
    job = fake("steps() if b == 8 else die('RuntimeError: ' + sys.argv[2])")
    done = here.run(*GRID, "--format", form, *job, "\x1b[2J\x1b]0;title\x07\x9bvisible")
    assert "visible" in done.stdout
    assert not set(done.stdout + done.stderr) & set("\x1b\x07\x9b")


@pytest.mark.parametrize("form", ["csv", "md", "html"])
def test_a_run_with_no_trial_yet_renders(here, form):
    here.start(*GRID, *fake("hang()"))
    wait_for(lambda: here.lines("hanging"))
    text = here.run("report", "out", "--format", form, code=1).stdout
    assert ("batch_size" if form == "csv" else "Nothing has been measured yet") in text
    assert not (here.path / "out/report.html").exists()


def test_the_json_of_every_command_has_a_version_and_findings(here):
    here.env["ORCHESTRATE_WORKER"] = "false"
    for command in (
        ["grid", "--batch=8", "--workers=0", "--out=one", *fake()],
        ["compare", "one", "one"],
        ["vram", "--batch=8", *fake()],
        ["estimate", "--model=gpt"],
        ["monitor", "--duration=1ms"],
        ["doctor", "--python=./missing"],
    ):
        printed = here.json(*command)
        assert printed["format_version"] == 1, command
        assert all(set(finding) == {"level", "code", "message"} for finding in printed["findings"])


def test_csv_gives_each_settings_effective_batch(here):
    job = fake("emit(event='facts', accumulate=3); steps()")
    lines = rows(here.run("grid", "--batch=8,16", "--workers=0", "--confirm=0", "--format=csv", *job).stdout)
    assert {line["batch_size"]: line["effective_batch"] for line in lines} == {"8": "24", "16": "48"}

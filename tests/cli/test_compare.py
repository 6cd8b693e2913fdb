"""`compare` tells a real difference from noise, and fails a CI job only on a slowdown."""

import csv
import io

import pytest
from cli.driver import codes, fake

SCRIPT = "exec(open('job.py').read())"


def measure(here, out, code, batch="8,16", exit_code=0):
    (here.path / "job.py").write_text(code)
    grid = ["grid", "--batch", batch, "--workers", "0", "--confirm", "0", "--out", out]
    here.run(*grid, *fake(SCRIPT, output=True), "job.py", code=exit_code)


def test_a_slowdown_fails_only_when_asked_to(here):
    measure(here, "a", "steps(rate=100 * b)")
    measure(here, "b", "steps(rate=70 * b)")
    result = here.json("compare", "a", "b")
    assert result["slowdown"] and result["best"]["share"] == pytest.approx(-0.3)
    assert [cell["verdict"] for cell in result["cells"]] == ["slower", "slower"]
    assert [difference["name"] for difference in result["differences"]] == ["contents of job.py"]
    assert here.run("compare", "a", "b", "--fail-on-slowdown", code=3).stdout.startswith("B is 30.0% slower")
    here.run("compare", "a", "b", "--fail-on-slowdown", "--tolerance", "35%")
    assert "42.9% faster" in here.run("compare", "b", "a", "--fail-on-slowdown").stdout


def test_rates_with_no_interval_get_the_assumed_noise(here):
    measure(here, "a", "record(ips=100 * b)")
    measure(here, "b", "record(ips=95 * b)")
    done = here.run("compare", "a", "b", "--fail-on-slowdown")
    assert "may be noise" in done.stdout and "no interval" in done.stderr
    assert codes(here.json("compare", "a", "b")) == ["noise_assumed"]
    here.run("compare", "a", "b", "--fail-on-slowdown", "--noise", "1%", code=3)


def test_a_recommendation_that_no_longer_fits_is_a_slowdown(here):
    measure(here, "a", "steps(rate=100 * b)")
    measure(here, "b", "steps(rate=1600) if b == 8 else die(CUDA_OOM)")
    result = here.json("compare", "a", "b", "--fail-on-slowdown", code=3)
    assert (result["best"]["verdict"], result["kept"]["verdict"]) == ("same", "broke")


def test_a_run_with_no_recommendation_never_passes(here):
    measure(here, "a", "steps()")
    measure(here, "b", "die(CUDA_OOM)", exit_code=1)
    here.run("compare", "a", "b", code=1)
    here.run("compare", "a", "b", "--fail-on-slowdown", code=3)
    here.run("compare", "b", "a", "--fail-on-slowdown", code=1)
    assert "nowhere is not a run folder" in here.run("compare", "a", "nowhere", code=2).stderr


def test_every_format_shows_two_gpus_side_by_side(here, nvml):
    measure(here, "a", "steps(rate=100 * b)")
    nvml("gpu 0 GPU-aaaa <b>Newer\x1b[2J 20000 0 0 0")
    measure(here, "b", "steps(rate=200 * b)", batch="16,32")
    shown = {form: here.run("compare", "a", "b", "--format", form).stdout for form in ("table", "md", "html")}
    assert "GPU: Stand-in (10 GiB) -> <b>Newer (20 GiB)" in shown["table"]
    assert "&lt;b&gt;Newer (20 GiB)" in shown["md"] and "&lt;b&gt;Newer (20 GiB)" in shown["html"]
    assert all("1 faster, 1 only in A, 1 only in B" in text for text in shown.values())
    (line,) = csv.DictReader(io.StringIO(here.run("compare", "a", "b", "--format", "csv").stdout))
    assert (line["batch_size"], line["verdict"], float(line["change"])) == ("16", "faster", pytest.approx(1))

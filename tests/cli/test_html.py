"""The HTML page, in a real browser."""

import json
import os
import shutil

import pytest
from cli.driver import ROOT, Workplace, fake
from playwright.sync_api import sync_playwright

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"  # noqa: E501
JOB = """
if b > 64: die(CUDA_OOM)
emit(event='facts', versions={'torch': '2.9.1'})
steps(rate=40, count=10)
steps(peak_vram_mb=100 * b + 10 * w, total_vram_mb=8000)
"""
# The worst contrast ratio between a heat-map tile and its text.
CONTRAST = """tiles => {
  const light = element => getComputedStyle(element).fill.match(/[\\d.]+/g).slice(0, 3)
    .map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const ratios = tiles.map(tile => light(tile.querySelector('rect')) / light(tile.querySelector('text')));
  return Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    """The chromium on PATH, or else the one that playwright has installed."""
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        if not path and not os.path.exists(playwright.chromium.executable_path):
            pytest.skip("there is no browser: put chromium on PATH")
        yield playwright.chromium.launch(executable_path=path, args=QUIET.split())


@pytest.fixture
def show(browser):
    """Opens a file. In the end, it must have raised no error and asked for nothing else."""
    trouble, pages = [], []

    def show(path, **options):
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: request.url != path.as_uri() and trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield show
    for page in pages:
        page.close()
    assert not trouble


@pytest.fixture(scope="module")
def saved(tmp_path_factory, cache):
    here = Workplace(tmp_path_factory.mktemp("page"), cache)
    steps = ["--warmup-steps", "10", "--measure-steps", "190"]
    done = here.run("grid", "--batch", "8..256", "--workers", "0..8:2", "--out", "out", *steps, *fake(JOB))
    assert "Report: out/report.html" in done.stderr
    path = here.path / "out/report.html"
    assert path.read_text() == here.run("report", "out", "--format", "html").stdout
    return path


def test_the_page_has_every_part(show, saved):
    page = show(saved)
    assert page.inner_text("h1") == "Best: batch 64, 8 workers"
    assert "It is the fastest setting" in page.inner_text("#recommendation")
    tiles = [page.locator(f".tile{kind}").count() for kind in ("", ".best", ".failed", ".skipped")]
    assert tiles == [30, 1, 1, 9]
    assert "1,600" in page.text_content(".tile.best")
    front = page.locator("#memory .front title").all_text_contents()
    assert "batch 8, 0 workers" in front[0] and "batch 64, 8 workers" in front[-1]
    assert not [cell for cell in front if "batch 16, 0 workers" in cell]
    assert page.locator(".workers .interval").count() == 20
    assert page.locator("#steps figure").count() == len(list(saved.parent.glob("trials/*.json"))) - 1
    assert page.locator("#steps figure .warmup").first.get_attribute("width") == "5.00%"
    assert "gradient accumulation" in page.inner_text("#failures")
    assert "2.9.1" in page.inner_text("#hardware")


def test_the_table_sorts_by_number_with_gaps_last(show, saved):
    page = show(saved)
    for descending in (False, True):
        page.get_by_role("button", name="Samples/s").click()
        shown = page.locator("#cells td:nth-child(4)").all_inner_texts()
        rates = [float(words.replace(",", "")) for words in shown[:20]]
        assert rates == sorted(rates, reverse=descending)
        assert set(shown[20:]) == {"OOM", "skip"}


def test_it_reads_on_a_phone_in_light_and_dark(show, saved):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = show(saved, viewport={"width": 360, "height": 740}, color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator(".tile").evaluate_all(CONTRAST) >= 4.5
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_of_a_scouted_run_tells_the_terminals_story_with_curves_and_checks(show, here, scheme):
    shutil.copytree(ROOT / "tests/fixtures/scouted", here.path / "out")
    (here.path / "page.html").write_text(here.run("report", "out", "--format=html").stdout)
    page = show(here.path / "page.html", viewport={"width": 360, "height": 740}, color_scheme=scheme)
    table = " ".join(here.run("report", "out", "--details").stdout.split())
    assert table.startswith(page.inner_text("h1"))
    parts = page.locator(".parts p").all_inner_texts()
    assert len(parts) > 4 and not [words for words in parts if words not in table]
    assert page.inner_text(".paste .new").endswith("loader_of(job.data, 192, 16)")
    for curve in ("step", "loader", "memory"):
        assert page.locator(f"#{curve}-curve .plot .marker").count() >= 3
    assert page.locator("#checks [data-result=passed] b").all_inner_texts() == [
        "The next epoch",
        "Host memory",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_foreign_text_stays_text_and_every_plane_is_drawn(show, here):
    text = "</title></pre></svg><script>document.title=1</script><img src=x>\"'&amp;"
    job = fake("steps() if b < 32 else die('RuntimeError: ' + sys.argv[2])")
    axis = f"kind=plain,{text}"
    here.run(
        "grid", "--batch", "8..32", "--workers", "4", "--axis", axis, "--out", "out", *job, text, "{kind}"
    )
    page = show(here.path / "out/report.html")
    assert text in page.inner_text("#failures")
    assert sorted(page.locator("#heat h3").all_inner_texts()) == [f"kind={text}", "kind=plain"]
    assert [page.locator(what).count() for what in (".heat", ".workers .plot", "script", "img")] == [
        2,
        2,
        1,
        0,
    ]


def test_energy_shows_where_nvml_gives_it(show, here, nvml):
    job = fake("take_gpu(500); steps(rate=400, count=150, pace=0.02)")
    steps = ["--warmup-steps", "5", "--measure-steps", "100"]
    report = here.json(
        "grid", "--batch", "8", "--workers", "0", "--confirm", "0", "--out", "out", *steps, *job
    )
    assert report["best"]["samples_per_joule"] > 0
    page = show(here.path / "out/report.html")
    assert "samples per joule" in page.inner_text(".figures") and "Samples/J" in page.inner_text("#cells")


def test_the_page_of_a_huge_run_is_small(here):
    here.run("grid", "--batch", "1", "--workers", "0", "--confirm", "0", "--out", "out", *fake())
    (trial,) = here.trials()
    for n in range(1, 10_000):
        cell = {"batch_size": n // 100 + 1, "num_workers": n % 100, "ips": 50 + n, "peak_vram_mb": n}
        (here.path / f"out/trials/copy{n}.json").write_text(json.dumps({**trial, **cell, "sequence": n}))
    page = here.run("report", "out", "--format", "html").stdout
    assert len(page) < 1_500_000 and "--format csv has them all" in page


def test_a_page_that_cannot_be_written_does_not_fail_the_run(here):
    (here.path / "out/report.html").mkdir(parents=True)
    done = here.run("grid", "--batch", "8", "--workers", "0", "--out", "out", *fake())
    assert "could not write out/report.html" in done.stderr

"""What `report`, `compare` and `estimate` print for the stored runs of tests/release."""

import json
import shutil

import pytest
from cli.driver import ROOT
from release.stored import NAMES, edit, unpack

FORMATS = {
    "grid": ["md", "csv", "html"],
    "axis": ["md", "csv", "json"],
    "failures": ["md", "csv"],
    "budget": ["csv"],
    "unfinished": ["md", "json"],
    "nothing_fits": ["md", "html", "json"],
    "pytorch": ["md", "html", "json"],
    "vram": ["json", "csv", "md", "html"],
    "validate": ["json", "csv", "md", "html"],
}


@pytest.fixture(autouse=True)
def without_static_files(screen):
    screen.mask(r"(?s)<(style|script)>.*?</\1>", r"<\1>#</\1>")


@pytest.mark.parametrize("name", NAMES)
def test_report(screen, here, name):
    unpack(name, here.path)
    screen.run("report out")
    for form in FORMATS.get(name, []):
        screen.run(f"report out --format {form}")
    if "json" not in FORMATS.get(name, []):
        screen.run("report out --format json", only=["findings"])
    screen.matches()


def test_report_of_a_real_gpu(screen, here):
    shutil.copytree(ROOT / "tests/fixtures/v1", here.path / "out")
    for form in ("table", "md", "html"):
        screen.run(f"report out --format {form}")
    screen.matches()


def test_report_judged_anew(screen, here):
    unpack("grid", here.path)
    for options in ("--max-vram 50%", "--max-vram 1%", "--tolerance 30% --baseline 128,4", "--baseline 64,4"):
        screen.run(f"report out {options}")
    screen.matches()


BEST = "out/trials/b32-w4-t1.json"
SCRIPT = {"versions": {"python": "3.12.1"}}
# What the best trial would have stored, had it met each kind of trouble.
TROUBLES = [
    {"batch_size": 24, "num_workers": 2, "asked": {"batch_size": 32, "num_workers": 4, "axes": {}}},
    {"disturbed": "python (pid 7) used the GPU", "warnings": ["The loader is not the training loader."]},
    {"ips_low": 80.0, "ips_high": 112.0, "alloc_retries": 3, "vram_source": "device"},
    {"peak_vram_mb": None, "vram_pct": None, "vram_source": None, "ram_growth_mb_per_min": 300.0},
    {"vram_growth_mb_per_min": 50.0, "batches_vary": True},
    {"facts": SCRIPT, "batches_vary": True, "reader_ratio": 0.01, "avg_gpu_util": 98.0},
    {"read_bytes_per_sample": 1e8, "storage_bytes_per_sample": 1e6, "reader_ratio": 0.6},
    {"diverted": [{"path": f"/data/{name}.pt", "action": "write"} for name in "abcde"]},
]


def test_findings(screen, here):
    for trouble in TROUBLES:
        unpack("slower", here.path)
        edit(here.path / BEST, **trouble)
        screen.note(trouble)
        screen.run("report out")
        screen.run("report out --format json", only=["findings"])
    screen.matches()


WAITING = {"wall": 8.0, "thread_cpu": 2.0, "process_cpu": 2.0, "queued": 0.0}
# What the workers' clocks showed, and the bytes that a sample took from storage.
SLOW_LOADERS = [
    (WAITING, 150_000.0),
    (WAITING, 3.0),
    ({**WAITING, "thread_cpu": 8.0, "process_cpu": 800.0}, 0.0),
]


def test_why_a_loader_is_slow(screen, here):
    loader = [{"name": "read_record", "line": "train.py:9", "seconds": 7.0}]
    for clocks, stored in SLOW_LOADERS:
        for path in (unpack("tune", here.path) / "trials").glob("*.json"):
            costs = {"loader": loader, "workers": clocks}
            edit(path, costs=costs, reader_ratio=0.6, storage_bytes_per_sample=stored)
        screen.note((clocks, stored))
        screen.run("report out")
    screen.matches()


def test_findings_of_a_baseline(screen, here):
    edit(
        unpack("grid", here.path) / "trials/b32-w0-t1.json",
        **dict.fromkeys(["ips", "ips_low", "ips_high"], 999),
    )
    manifest = json.loads((here.path / "out/run.json").read_text())
    manifest["plan"]["space"]["workers"] = [2, 4]
    edit(here.path / "out/run.json", **manifest)
    edit(here.path / "out/trials/b32-w0-t1.json", purpose="baseline")
    for baseline in ("32,0", "128,4"):
        screen.run(f"report out --baseline {baseline} --format json", only=["gain", "findings"])
    screen.matches()


def test_findings_of_validate(screen, here):
    for trial, trouble in [
        ("b64-w0-t2", {"course": {"epochs": 1, "steps": 8, "samples": 512, "seconds": 5.0}}),
        ("b64-w0-t2", {"course": {"epochs": None, "steps": 8, "samples": 512, "seconds": 5.0}}),
        ("b64-w0-t2", {"peak_vram_mb": 9500.0, "vram_pct": 95.0, "disturbed": "the GPU was slowed by heat"}),
        ("b64-w0-t2", {"facts": {}}),
        ("b64-w0-t3", {"profile": None}),
        ("b64-w0-t3", {"profile": {"steps": 5, "cpu_ms": 9.0, "operations": []}}),
    ]:
        edit(unpack("validate", here.path) / f"trials/{trial}.json", **trouble)
        screen.note(trouble)
        screen.run("report out --format json", only=["findings"])
    screen.matches()


def test_damage(screen, here):
    out = unpack("slower", here.path)
    (out / "trials/b16-w4-t1.json").write_text("{")
    screen.run("report out")
    edit(here.path / BEST, format_version=99)
    screen.run("report out")
    (out / "run.json").write_text("[]")
    screen.run("report out")
    screen.matches()


def test_compare(screen, here):
    for name in ("grid", "slower", "nothing_fits", "vram"):
        unpack(name, here.path).rename(here.path / name)
    for form in ("table", "md", "csv", "html", "json"):
        screen.run(f"compare grid slower --format {form}")
    screen.run("compare grid slower --fail-on-slowdown")
    for pair in ("slower grid", "grid grid", "grid nothing_fits", "nothing_fits grid", "grid vram"):
        screen.run(f"compare {pair}")
    edit(here.path / "slower/trials/b32-w4-t1.json", ips_low=None, ips_high=None)
    screen.run("compare slower slower")
    screen.matches()


def test_estimate_from_a_run(screen, here, nvml):
    for name in ("vram", "grid", "axis", "nothing_fits"):
        unpack(name, here.path).rename(here.path / name)
        screen.run(f"estimate {name} --batch 24,80,1024")
    screen.run("estimate vram --batch 80 --format json")
    screen.matches()

"""Shows on a real GPU what the tests can only show with a stand-in. Each check prints what it saw.

    python benchmarks/gpu_checks.py --photos DIR [CHECK ...]

`worker/photos.py DIR --count 20000` makes the photographs. The run folders are kept under --out.
"""

from __future__ import annotations

import argparse
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from cli import command, trials, wait_for

RESNET = "--model resnet50 --set device=cuda"
ENDLESS = f"grid --batch 64 --workers 2 --warmup-steps 5 --measure-steps 100000000 {RESNET}"


def expect(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(f"it is not so that {what}")
    print(f"seen: {what}")


def gpu_memory_mb() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


def start_training(out: Path) -> subprocess.Popen[bytes]:
    parent = subprocess.Popen(
        command(ENDLESS, "--out", out), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    wait_for(lambda: any(path.stat().st_size > 4000 for path in out.glob("trials/*.jsonl")), 40)
    return parent


def headline(out: Path, photos: Path) -> None:
    """The headline grid, interrupted after ten trials and resumed."""
    began = time.monotonic()
    with subprocess.Popen(
        command("grid --batch 8..256 --workers 0..8 --model resnet50 --data", photos, "--out", out)
    ) as first:
        wait_for(lambda: len(list(out.glob("trials/*.json"))) >= 10 or first.poll() is not None, 200)
        time.sleep(2)
        first.send_signal(signal.SIGINT)
    kept = trials(out)
    expect(first.returncode == 130, f"Ctrl-C gave exit 130 and kept {len(kept)} trials")
    subprocess.run(command("resume", out), check=True)
    searched = [trial for trial in trials(out) if trial["purpose"] == "search"]
    expect(
        len(searched) == 54 and trials(out)[: len(kept)] == kept,
        "after resume, each of the 54 cells has run once",
    )
    print(f"wall time: {time.monotonic() - began:.0f} s")


def oom(out: Path, photos: Path) -> None:
    """A real CUDA OOM, under a cap on the trial's own allocator."""
    options = f"grid --batch 64..512 --workers 8 --confirm 0 {RESNET} --set vram_limit_mb=8000 --data"
    subprocess.run(command(options, photos, "--out", out), check=True)
    causes = [(trial["cause"], trial["exit_code"]) for trial in trials(out)]
    expect(
        ("gpu_oom", 137) in causes and causes[-1][0] is None,
        "a trial met a CUDA OOM, exited 137, and the grid went on",
    )


def kill(out: Path, _photos: Path) -> None:
    """`kill -9` of the parent in the middle of a trial."""
    idle = gpu_memory_mb()
    with start_training(out) as parent:
        held = gpu_memory_mb() - idle
        parent.kill()
    took = wait_for(lambda: gpu_memory_mb() <= idle + 16, 10)
    expect(
        held > 1000 and took < 2,
        f"nvidia-smi showed {held} MiB held, and all of it free {took:.2f} s after kill -9",
    )


def neighbour(out: Path, _photos: Path) -> None:
    """A grid beside a training job of our own."""
    with start_training(out.with_name("neighbour-job")) as other:
        try:
            options = f"grid --batch 32 --workers 2 --warmup-steps 5 --measure-steps 20 {RESNET} --out"
            said = subprocess.run(
                command(options, out), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            ).stderr
        finally:
            other.terminate()
    print(said)
    expect("another process is on the GPU" in said, "the neighbour was named before the first trial")
    expect(
        [trial["purpose"] for trial in trials(out) if trial["disturbed"]] == ["search", "retry"],
        "the trial was marked and run again",
    )


def main() -> None:
    checks = {check.__name__: check for check in (oom, kill, neighbour, headline)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-checks"), help="must not exist yet")
    parser.add_argument("checks", nargs="*", default=list(checks), help=", ".join(checks))
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    failed = []
    for name in args.checks:
        print(f"\n== {name}", flush=True)
        try:
            checks[name](args.out / name, args.photos)
        except (RuntimeError, TimeoutError, subprocess.CalledProcessError):
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

"""What the parent itself costs: time for each trial, CPU and memory, and opening a large folder."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from cli import command, timed, trials, wait_for

INSTANT = ["sh", "-c", "echo '{\"ips\": 100}' >$0"]


def own_time(work: Path, cells: int = 200) -> str:
    """A grid of trials that do nothing, against the same commands in a bare loop."""
    extras = []
    for turn in range(3):
        options = f"grid --batch 1..{cells}:1 --workers 0 --confirm 0 --out"
        grid = timed(command(options, work / f"instant{turn}", "--", *INSTANT, "{output}"))
        bare = sum(timed([*INSTANT, str(work / "record.json")]) for _ in range(cells))
        extras.append((grid - bare) / cells)
    return f"{1000 * statistics.median(extras):.1f} ms"


def cpu_seconds(pid: int) -> float:
    return (
        sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def supervising(work: Path, job: list[str], seconds: float) -> tuple[str, str]:
    """The parent's share of a core and its peak memory, during one long trial of the worker."""
    out = work / "long"
    options = "grid --batch 64 --workers 4 --warmup-steps 10 --measure-steps 100000000 --out"
    with subprocess.Popen(
        command(options, out, *job), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as parent:
        try:
            wait_for(lambda: any(path.stat().st_size > 4000 for path in out.glob("trials/*.jsonl")))
            before, began = cpu_seconds(parent.pid), time.monotonic()
            time.sleep(seconds)
            share = (cpu_seconds(parent.pid) - before) / (time.monotonic() - began)
            status = Path(f"/proc/{parent.pid}/status").read_text()
        finally:
            parent.terminate()
    return f"{share:.2%} of a core", f"{int(status.split('VmHWM:')[1].split()[0]) / 1024:.1f} MiB"


def large_folder(work: Path) -> tuple[str, str]:
    """10,000 copies of a real trial file, one for each cell of a 100 by 100 grid."""
    out = work / "large"
    job = ["--confirm", "0", "--out", out, "--", *INSTANT, "{output}"]
    timed(command("grid --batch 1 --workers 0", *job))
    (model,) = trials(out)
    for number in range(1, 10_000):
        batch, workers = number // 100 + 1, number % 100
        trial = {**model, "batch_size": batch, "num_workers": workers, "sequence": number + 1, "ips": number}
        (out / f"trials/b{batch}-w{workers}-t1.json").write_text(json.dumps(trial, indent=2))
    timed(command("grid --batch 1..100:1 --workers 0..99", *job))
    resume, report = (
        statistics.median(timed(command(verb, out)) for _ in range(3))
        for verb in ("resume", "report --format json")
    )
    return f"{resume:.2f} s", f"{report:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="how long to watch the parent supervise")
    parser.add_argument("job", nargs="*", help="options for the worker, after --")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        names = [
            "Own time for each trial",
            "CPU while supervising",
            "Peak memory",
            "`resume` of 10,000 trials",
            "`report` of them",
        ]
        targets = ["20 ms", "1%", "30 MiB", "1 s", "1 s"]
        figures = [own_time(work), *supervising(work, args.job, args.seconds), *large_folder(work)]
    print("| The parent | Measured | Target, under |\n|---|---:|---:|")
    for row in zip(names, figures, targets):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()

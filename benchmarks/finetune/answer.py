"""Tunes lora.py, runs the printed command as it is, and sets what it counts beside the answer."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

JOB = [sys.executable, str(Path(__file__).with_name("lora.py")), "--output_dir", "out", "--report_to", "none"]
JOB += ["--per_device_train_batch_size", "2", "--gradient_accumulation_steps", "16"]
JOB += ["--pad_to_multiple_of", "64"]
KEYS = ["ips", "tokens_per_second", "padding_share"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="orchestrate")
    parser.add_argument("--out", default="runs/lora")
    parser.add_argument("--seconds", default="12", help="that the plain run is timed for")
    args, further = parser.parse_known_args()

    began = time.monotonic()
    tune = [args.binary, "tune", "-v", "--out", args.out, "--", *JOB, *further]
    subprocess.run(tune, check=True)
    print(f"tune took {time.monotonic() - began:.0f} s", flush=True)
    report = json.loads(subprocess.check_output([args.binary, "report", args.out, "--format", "json"]))
    best = report["best"]
    stated = {key: best[key] for key in [*KEYS, "ips_low", "ips_high"]}
    print("stated:", json.dumps({"effective_batch": report["effective_batch"], **stated}), flush=True)

    timed = {**os.environ, "TIMED_SECONDS": args.seconds}
    output = subprocess.check_output(report["paste"], shell=True, env=timed, text=True)
    plain = json.loads(output.rpartition("TIMED")[2])
    print("plain: ", json.dumps(plain))
    margin = best["ips_high"] / best["ips"] - 1
    for key in KEYS[:2]:
        print(f"{key}: the plain run is {plain[key] / best[key] - 1:+.1%} off, for a stated ±{margin:.1%}")


main()

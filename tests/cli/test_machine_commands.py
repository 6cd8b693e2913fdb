"""`estimate`, `monitor`, `doctor`, `completions` and the tools' help."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from cli.driver import codes, fake, wait_for

PARTS = ["weights", "gradients", "optimizer", "batches", "activations", "overhead"]


def breakdown(here, *flags):
    return here.json("estimate", *flags)["predictions"][0]["breakdown"]


@pytest.mark.parametrize("model", ["convnet", "resnet18", "gpt"])
def test_estimate_describes_the_model_that_the_worker_builds(here, model):
    sizes = ["image_size=32", "classes=7", "layers=2", "width=48", "heads=2", "vocab=99", "seq_len=8"]
    flags = ["--model", model, "--batch", "2", *(f"--set={size}" for size in sizes)]
    assert here.json("estimate", *flags)["parameters"] == here.json("vram", *flags)["parameters"] > 0


def test_estimate_follows_precision_optimizer_and_the_number_of_models(here):
    count = ["--parameters", str(2**30)]
    states = [
        breakdown(here, *count, *flags)
        for flags in ([], ["--precision=pure-bf16", "--optimizer=sgd"], ["--models=2"])
    ]
    gib = [[state[f"{part}_mb"] / 1024 for part in PARTS[:3]] for state in states]
    assert gib == [[6, 4, 8], [2, 2, 2], [12, 8, 16]]
    dense = here.json("estimate", "--input", "784", "--hidden", "512,256", "--vocab", "10")
    assert dense["parameters"] == 785 * 512 + 513 * 256 + 257 * 10
    assert (dense["room"], dense["predictions"][0]["fits"]) == (None, None)


def test_estimate_warns_as_this_gpu_fills(here, nvml):
    report = here.json("estimate", "--model", "resnet50", "--batch", "32,160,190,512")
    assert codes(report) == ["over_75", "over_90", "does_not_fit"]
    small, *_, large = report["predictions"]
    assert small["peak_mb"] == pytest.approx(sum(small["breakdown"][f"{part}_mb"] for part in PARTS))
    assert ("T4" in small["gpus_that_fit"], "T4" in large["gpus_that_fit"]) == (True, False)
    assert 160 < report["largest_batch"] < 190


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "nothing to estimate"),
        (["--model", "resnet5"], "did you mean `resnet50`"),
        (["--model", "gpt", "--set", "layers=0"], "above 0"),
        (["--parameters", "many"], "350M"),
    ],
)
def test_estimate_names_bad_input(here, words, complaint):
    assert complaint in here.run("estimate", *words, code=2).stderr


def test_monitor_warns_and_gives_the_peaks_on_ctrl_c(here, nvml):
    with (here.path / "live").open("w") as live:
        process = here.start("monitor", "--format", "json", stderr=live)
    for line, shown in [
        (f"process 1 {os.getpid()} {os.getpid()} 8000", "GPU 1 memory reached 80%"),
        ("gpu 1 GPU-bbbb Stand-in 10000 1500 70 0", "GPU 1 memory reached 95%"),
        ("gpu 1 GPU-bbbb Stand-in 10000 0 3 0", "3% busy"),
    ]:
        nvml(line)
        wait_for(lambda shown=shown: any(shown in seen for seen in here.lines("live")))
    process.send_signal(signal.SIGINT)
    report = json.loads(process.communicate()[0])
    gpu = report["gpus"][1]
    assert (process.returncode, gpu["peak_mb"], gpu["used_mb"], gpu["peak_gpu_util"]) == (
        130,
        9500,
        8000,
        70,
    )
    assert [(p["pid"], p["peak_mb"]) for p in gpu["processes"]] == [(os.getpid(), 8000)]
    assert codes(report) == ["over_90"]


def test_monitor_without_a_gpu_shows_the_host(here):
    report = here.json("monitor", "--duration", "100ms")
    assert (report["gpus"], report["host"]["peak_mb"] > 0) == ([], True)


def test_monitor_changes_nothing_in_a_command(here):
    script = "cat; env | sort; grep SigBlk /proc/self/status; echo oops >&2; exit 7"
    options = dict(cwd=here.path, env=here.env, text=True)
    plain = subprocess.run(["sh", "-c", script], input="in\n", capture_output=True, **options)
    process = here.start("monitor", "--output", "peaks", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    assert (*process.communicate("in\n"), process.returncode) == (plain.stdout, "oops\n", 7)
    assert "exit code 7" in (here.path / "peaks").read_text()
    assert "could not start" in here.run("monitor", "--", "./missing", code=127).stderr


def test_monitor_gives_the_share_of_a_command_and_passes_on_a_signal(here, nvml):
    nvml(f"process 0 {os.getpid()} {os.getpid()} 5000")
    script = 'echo "process 0 $$ $$ 3000" >>$FAKE_NVML; exec sleep 600'
    process = here.start("monitor", "--format", "json", "--", "sh", "-c", script)
    assert "reached 80%" in process.stderr.readline()
    process.terminate()
    report = json.loads(process.communicate()[1])
    assert (process.returncode, report["command"]["peak_vram_mb"], report["gpus"][0]["peak_mb"]) == (
        143,
        3000,
        8000,
    )


def test_ctrl_c_in_a_terminal_reaches_the_command_once(here):
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
raise SystemExit(2 if signal.sigtimedwait([signal.SIGINT], 0.3) else 1)
"""
    keyboard, terminal = pty.openpty()
    words = ["monitor", "--", sys.executable, "-c", script]
    process = here.start(*words, wrapper=["setsid", "--ctty"], stdin=terminal)
    assert process.stdout.readline() == "ready\n"
    os.write(keyboard, b"\x03")
    assert "exit code 1" in process.communicate()[1]
    os.close(keyboard)
    os.close(terminal)


def test_the_monitor_takes_a_last_sample_as_it_ends(here):
    assert here.json("monitor", "--duration=1ms")["samples"] >= 2


def test_doctor_tries_python_and_the_worker(here):
    report = here.json("doctor", "--python", sys.executable)
    assert report["python"]["torch"].startswith("2.11")
    assert (report["python"]["uses_gpu"], report["worker"]["starts"]) == (False, True)
    assert "no_gpu" in codes(report)


STAND_IN_TORCH = """
from unittest.mock import Mock
__version__, version, cuda, backends, ones = "2.4.0", Mock(cuda="12.4"), Mock(), Mock(), Mock()
ones().sum().item.return_value = 2
backends.cudnn.version.side_effect = [{}]
"""


@pytest.mark.parametrize(
    ("answer", "shown"), [("8902", "8.9.2"), ("91002", "9.10.2"), ("RuntimeError('incompatible')", None)]
)
def test_doctor_tries_the_gpu_whatever_cudnn_says(here, nvml, answer, shown):
    (here.path / "torch.py").write_text(STAND_IN_TORCH.format(answer))
    here.env.update(PYTHONPATH=str(here.path), ORCHESTRATE_WORKER="false")
    report = here.json("doctor", "--python", sys.executable)
    assert (report["python"]["cudnn"], report["python"]["uses_gpu"]) == (shown, True)


def test_doctor_advises_and_shows_the_facts_that_a_run_stores(here, nvml):
    nvml(f"process 1 {os.getpid()} {os.getpid()} 4000")
    here.env["ORCHESTRATE_WORKER"] = "false"
    limited = dict(wrapper=["prlimit", "--nofile=256"])
    report = here.json("doctor", "--python", "./missing", **limited)
    assert {"gpu_shared", "few_open_files", "no_torch", "no_worker"} <= set(codes(report))
    assert [(gpu["used_mb"], gpu["free_mb"]) for gpu in report["hardware"]["gpus"]] == [
        (0, 10000),
        (4000, 6000),
    ]
    assert (
        here.json("grid", "--batch", "8", "--workers", "0", *fake(), **limited)["hardware"]
        == report["hardware"]
    )
    assert "compute capability 9.0" in here.run("doctor", "--python", "./missing").stdout


def test_bash_completes_a_command(here):
    (here.path / "complete.sh").write_text(here.run("completions", "bash").stdout)
    ask = ". ./complete.sh; COMP_WORDS=(orchestrate val); COMP_CWORD=1; "
    ask += "_orchestrate orchestrate val; echo $COMPREPLY"
    assert subprocess.check_output(["bash", "-c", ask], cwd=here.path, text=True) == "validate\n"


@pytest.mark.parametrize("command", ["vram", "validate", "estimate", "monitor", "doctor", "completions"])
def test_help_fits_a_screen_and_has_an_example(here, command):
    here.env["COLUMNS"] = "80"
    lines = here.run(command, "-h").stdout.splitlines()
    assert len(lines) <= 24
    assert f"orchestrate {command}" in lines[-1]

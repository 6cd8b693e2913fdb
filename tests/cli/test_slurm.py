"""Through a real two-node Slurm on this machine, which has no accounting and so no `sacct`."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cli import local_slurm
from cli.driver import BINARY, ROOT, best, by_cell, fake, wait_for

pytestmark = pytest.mark.slow

OPTIONS = ["--out=out", "--warmup-steps=1", "--measure-steps=10", "--workers=0", "--confirm=0"]
GRID = ["grid", "--slurm", *OPTIONS]
GATED = "append('jobs', os.environ['SLURM_JOB_ID']); until(lambda: os.path.exists('go')); steps(b)"
# A first attempt waits to be interrupted, and answers Slurm's signal with a last word that misleads.
ONCE = """
signal.signal(signal.SIGTERM, lambda *_: die(CUDA_OOM, 137))
if attempt == 1 and b == 16:
    append('jobs', os.environ['SLURM_JOB_ID'] + ' ' + os.environ['SLURMD_NODENAME'])
    hang()
steps(b)"""


@pytest.fixture(scope="module")
def cluster():
    if not local_slurm.is_installed():
        pytest.skip("Slurm is not installed: slurmctld, slurmd, slurm-client and munge")
    with local_slurm.running() as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster, here):
    here.env = {name: value for name, value in here.env.items() if not local_slurm.is_slurms(name)}
    here.env["SLURM_CONF"] = cluster.env["SLURM_CONF"]
    yield cluster
    for process in here.started:
        process.kill()
    cluster.clear()


def finish(process, code=0):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == code, f"{stdout}\n{stderr}"
    return stderr


def hear_hangups():
    """The tests themselves may be running under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def statuses(here):
    return sorted((trial["batch_size"], trial["status"]) for trial in here.trials())


def test_a_grid_runs_in_a_capped_array_on_the_nodes_hardware(here, nvml, slurm):
    here.env["CUDA_VISIBLE_DEVICES"] = ""
    (here.path / "orchestrate.toml").write_text(
        'slurm_partition = "urgent"\nslurm_account = "lab"\nslurm_mem = "2G"\nslurm_time = "10m"\n'
        'slurm_cpus = 1\nsbatch = ["--comment=two words"]\n'
    )
    options = ["--batch=8..64:8", "--confirm=1", "--slurm-jobs=2", "--slurm-trials-per-job=2"]
    parent = here.start(*GRID, *options, *fake(GATED))
    wait_for(lambda: len(here.lines("jobs")) == 2, 120)
    asked = "urgent lab 2G 10:00 1 two words"
    slurm.wait_until(lambda: slurm.jobs("RUNNING", "%P %a %m %l %C %k") == [asked] * 2)
    slurm.wait_until(lambda: slurm.jobs("PENDING", "%r") == ["JobArrayTaskLimit"] * 2)
    assert "in use" in here.run("resume", "out", code=2).stderr
    (here.path / "go").touch()
    finish(parent)

    report = here.json("report", "out")
    hardware = report["hardware"]
    assert best(report) == (64, 0)
    assert (len(hardware["gpus"]), hardware["usable_cores"]) == (1, 1) and hardware["ram_mb"] <= 2048
    search = [trial for trial in here.trials() if trial["purpose"] == "search"]
    jobs = {trial["slurm_job"] for trial in search}
    assert (len(search), len(jobs), len({job.split("_")[0] for job in jobs})) == (8, 4, 1)
    confirmations = here.trials()[8:]
    assert confirmations and not any("side_by_side" in trial for trial in confirmations)


def test_arguments_arrive_unchanged_and_secrets_are_not_stored(here, slurm):
    here.env["API_TOKEN"] = secret = "s3cr3t-0123456789"
    words = ["two words", "it's", '"quoted"', "$HOME", "`id`", "a\nb", "", "%j\\", secret]
    code = "append('argv', json.dumps(sys.argv[2:])); print(os.environ['API_TOKEN']); steps()"
    out = "the 'run' $x %j"
    here.run(*GRID, "--batch=8", f"--out={out}", f"--sbatch=--comment={secret}", *fake(code), *words)
    assert json.loads(here.lines("argv")[0]) == words
    stored = [path for path in (here.path / out).rglob("*") if path.is_file()]
    assert here.path / out / "slurm/2/0.log" in stored
    assert not [path for path in stored if secret.encode() in path.read_bytes()]


def test_tune_finds_the_best(here, slurm):
    code = "b > 32 and die(CUDA_OOM); steps(10 * b)"
    assert best(here.json("tune", "--slurm", *OPTIONS, "--batch=8..128", *fake(code))) == (32, 0)


def test_vram_climbs_within_one_job(here, slurm):
    code = "b > 16 and die(CUDA_OOM); steps(peak_vram_mb=100 * b, total_vram_mb=10000)"
    here.run("vram", "--slurm", "--out=out", "--batch=8..64", *fake(code))
    assert statuses(here) == [(8, "SUCCESS"), (16, "SUCCESS"), (32, "OOM")]
    assert len({trial["slurm_job"] for trial in here.trials()}) == 1


def test_an_oom_cancels_the_jobs_that_it_rules_out(here, slurm):
    code = """
b > 16 and hang()
b == 16 and (until(lambda: os.path.exists('hanging')), die(CUDA_OOM))
steps()"""
    report = here.json(*GRID, "--batch=8..64", "--slurm-jobs=2", "--slurm-trials-per-job=1", *fake(code))
    causes = {batch: cell["cause"] for (batch, _), cell in by_cell(report).items()}
    assert causes == {8: None, 16: "gpu_oom", 32: "pruned", 64: "pruned"} and (64, 0) not in here.calls()
    wait_for(lambda: not here.survivors())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_jobs_outlive_the_submitter_and_resume_submits_nothing_twice(here, slurm, number):
    parent = here.start(*GRID, "--batch=8..64", "--slurm-jobs=2", *fake(GATED), preexec_fn=hear_hangups)
    wait_for(lambda: len(here.lines("jobs")) == 2, 120)
    parent.send_signal(number)
    parent.wait(120)
    assert "still at work" in here.run("grid", *OPTIONS, *fake(GATED), code=2).stderr
    resumed = here.start("resume", "out")
    assert any("Picking up" in line for line in resumed.stderr)
    (here.path / "go").touch()
    assert "Submitted" not in finish(resumed)
    assert sorted(here.calls()) == [(8, 0), (16, 0), (32, 0), (64, 0)] and len(here.trials()) == 4


@pytest.mark.parametrize("fresh", [[], ["--fresh"]])
def test_jobs_of_another_command_are_cancelled_and_never_counted(here, slurm, fresh):
    parent = here.start(*GRID, "--batch=8", *fake("hang()"))
    wait_for(lambda: here.lines("hanging"), 120)
    parent.kill()
    parent.wait()
    assert here.json(*GRID, "--batch=8", *fresh, *fake("steps(70)"))["best"]["ips"] == pytest.approx(70)
    assert len(here.trials()) == 1
    wait_for(lambda: not here.survivors())


def test_ctrl_c_cancels_our_jobs_and_no_others(here, slurm):
    other = slurm("sbatch", "--parsable", "--job-name=orchestrate", "--wrap=sleep 600", cwd=here.path)
    parent = here.start(*GRID, "--batch=8..64", "--slurm-jobs=2", "--slurm-trials-per-job=1", *fake("hang()"))
    wait_for(lambda: len(here.lines("hanging")) == 2, 120)
    parent.send_signal(signal.SIGINT)
    finish(parent, 130)
    slurm.wait_until(lambda: slurm.jobs() == [other] and not here.survivors())
    assert here.trials() == []


@pytest.mark.parametrize("event", ["preemption", "time limit", "requeue", "lost node"])
def test_an_interrupted_trial_runs_again_and_is_no_failure(here, slurm, event):
    no_requeue = ["--sbatch=--no-requeue"] if event == "lost node" else []
    parent = here.start(*GRID, "--batch=8,16", "--slurm-jobs=1", "--slurm-time=9m", *no_requeue, *fake(ONCE))
    wait_for(lambda: here.lines("hanging"), 120)
    job, node = here.lines("jobs")[0].split()
    if event == "preemption":
        slurm("sbatch", "-p", "urgent", "-w", node, "-c", 8, "--wrap=true", cwd=here.path)
    elif event == "time limit":
        slurm("scontrol", "update", f"JobId={job}", "EndTime=now+2")
    elif event == "requeue":
        slurm("scontrol", "requeue", job)
    else:
        slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")
        # Slurm refuses this if the node has come back by itself meanwhile.
        subprocess.run(["scontrol", "update", f"NodeName={node}", "State=RESUME"], env=slurm.env, check=False)
    finish(parent)
    assert statuses(here) == [(8, "SUCCESS"), (16, "SUCCESS")]
    assert sorted(here.calls()) == [(8, 0), (16, 0), (16, 0)]
    ended_as = {"preemption": "PREEMPTED", "time limit": "TIMEOUT", "lost node": "NODE_FAIL"}
    if event == "requeue":
        assert here.trials()[0]["slurm_job"] == here.trials()[1]["slurm_job"]
    else:
        assert job in slurm.jobs(ended_as[event], "%A")


def test_a_node_with_another_gpu_is_left_out(here, nvml, slurm):
    for line in ["node n2", "gpu 0 GPU-cccc Another 10000 0 0 0", "gpu 1 GPU-dddd Another 10000 0 0 0"]:
        nvml(line)
    # With both nodes' GPUs needed at once, one job must land on each.
    parent = here.start(*GRID, "--batch=8,16", "--slurm-gpus=2", *fake(GATED))
    wait_for(lambda: list(here.path.glob("out/slurm/2/?.json")), 120)
    (here.path / "go").touch()
    assert "is left out" in finish(parent)
    assert len(here.trials()) == 2 and len({trial["node"] for trial in here.trials()}) == 1


def test_a_refused_request_names_slurms_reason(here, slurm):
    said = here.run(*GRID, "--slurm-partition=nowhere", *fake(), code=2).stderr
    assert "invalid partition" in said.lower() and "hint:" in said


def test_jobs_that_never_get_anywhere_stop_the_run(here, slurm):
    code = "subprocess.run(['scancel', os.environ['SLURM_JOB_ID']]); hang()"
    assert "without a result" in here.run(*GRID, "--batch=8", *fake(code), code=1).stderr
    assert len(here.calls()) == 3 and here.trials() == []


def test_the_example_script_keeps_to_its_allocation_and_resumes_after_a_requeue(here, nvml, slurm):
    here.env["PATH"] = f"{BINARY.parent}:{here.env['PATH']}"
    code = "append('seen', os.environ['CUDA_VISIBLE_DEVICES'])" + ONCE
    script = [ROOT / "examples/grid.sbatch", *OPTIONS, "--batch=8,16", *fake(code)]
    sbatch = ["sbatch", "--gres=gpu:1", "--cpus-per-task=1", *script]
    subprocess.run(sbatch, env=here.env, cwd=here.path, check=True)
    wait_for(lambda: here.lines("hanging"), 120)
    slurm("scontrol", "requeue", here.lines("jobs")[0].split()[0])
    slurm.wait_until(lambda: len(here.trial_files()) == 2 and not slurm.jobs())
    assert statuses(here) == [(8, "SUCCESS"), (16, "SUCCESS")] and here.calls().count((8, 0)) == 1
    assert set(here.lines("seen")) <= {"0", "1"}
    assert here.json("report", "out")["hardware"]["usable_cores"] == 1
    assert not any("side_by_side" in trial for trial in here.trials())


def refusing_sbatch(here, code):
    """Puts a Python `sbatch` in front of the real one. `code` may `refuse`, before or after `submit`."""
    (here.path / "bin").mkdir()
    (here.path / "bin/sbatch").write_text(f"""#!{sys.executable}
import os, subprocess, sys
script = sys.stdin.read()
with open("asked", "a+") as asked:
    print(sys.argv[1:], file=asked)
    asked.seek(0)
    call = len(asked.readlines())
jobs = next(int(word[10:].split("%")[0]) + 1 for word in sys.argv if word.startswith("--array=0-"))
def submit(words=sys.argv[1:], script=script):
    subprocess.run([{shutil.which("sbatch")!r}, *words], input=script, text=True, check=True)
    print(jobs, file=open("submitted", "a"))
def refuse(why):
    sys.exit("sbatch: error: " + why)
{code}
submit()""")
    (here.path / "bin/sbatch").chmod(0o755)
    here.env["PATH"] = f"{here.path / 'bin'}:{here.env['PATH']}"


def test_a_submit_limit_makes_arrays_smaller_and_a_full_queue_is_waited_for(here, slurm):
    refusing_sbatch(here, "if 2 <= call <= 4 or jobs > 2: refuse('QOSMaxSubmitJobPerUserLimit')")
    options = ["--batch=8..32:8", "--slurm-jobs=4", "--slurm-trials-per-job=1"]
    assert "waiting for room" in here.run(*GRID, *options, *fake("steps(b)")).stderr
    assert here.lines("submitted") == ["1", "1", "2", "1"]
    assert sorted(here.calls()) == [(8, 0), (16, 0), (24, 0), (32, 0)]


def test_a_limit_that_waiting_cannot_lift_stops_the_run(here, slurm):
    refusing_sbatch(here, "refuse('QOSMaxWallDurationPerJobLimit: violates policy (job submit limit, ...)')")
    assert "QOSMaxWall" in here.run(*GRID, "--batch=8", *fake(), code=2).stderr


@pytest.mark.parametrize("taken", ["submit()", "pass"], ids=["taken", "lost"])
def test_after_a_timeout_each_array_is_submitted_once(here, slurm, taken):
    refusing_sbatch(here, f"if call == 2: {taken}; refuse('Socket timed out on send/recv operation')")
    here.run(*GRID, "--batch=8,16", "--slurm-jobs=2", *fake("steps(b)"))
    assert here.lines("submitted") == ["1", "2"] and sorted(here.calls()) == [(8, 0), (16, 0)]


def test_an_array_that_turns_up_after_it_was_given_up_runs_nothing(here, slurm):
    refusing_sbatch(
        here,
        """
if call == 2:
    while subprocess.check_output(["squeue", "--noheader"]):
        pass
    print(repr((sys.argv[1:], script)), file=open("late", "w"))
    refuse("Socket timed out on send/recv operation")
if call == 3:
    submit(*eval(open("late").read()))""",
    )
    here.run(*GRID, "--batch=8", *fake("time.sleep(3); steps(b)"))
    slurm.wait_until(lambda: not slurm.jobs())
    assert here.calls() == [(8, 0)]


def test_neither_the_users_sbatch_defaults_nor_nfs_hide_or_break_the_jobs(here, slurm):
    source, library = Path(__file__).with_name("forgetful_nfs.c"), here.path / "nfs.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    here.env.update(LD_PRELOAD=str(library), MINE="kept")
    here.env.update(SBATCH_EXPORT="NONE", SBATCH_CLUSTERS="other", SBATCH_GRES="gpu:9")
    done = here.run(
        *GRID, "--batch=8", "--slurm-gpus=0", *fake("append('seen', os.environ['MINE']); steps()")
    )
    assert here.lines("seen") == ["kept"] and "SBATCH_GRES does not apply" in done.stderr

"""The probe loads however the interpreter is started, and the examples report as they say."""

import json
import socket
import sys

from probe.harness import PROBE, ROOT, SCRIPTS, run_plainly

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def samples_by_rank(trial):
    return [[step["samples"] for step in trial.steps if step.get("rank", 0) == rank] for rank in (0, 1)]


def test_a_program_without_torch_loads_no_measuring_code(tmp_path):
    source = "import sys; print([m for m in sys.modules if m.startswith(('torch', 'orchestrate_probe.me'))])"
    trial = run_plainly(tmp_path, [sys.executable, "-c", source])
    assert trial.log == "[]\n"
    assert trial.lines == [{"event": "probe"}]


def test_an_existing_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = 7")
    command = [sys.executable, "-c", "import sitecustomize; print(sitecustomize.MINE)"]
    trial = run_plainly(tmp_path, command, env={"PYTHONPATH": f"{PROBE}:{tmp_path / 'site'}"})
    assert trial.log == "7\n"
    assert trial.events("probe")


def test_the_script_does_not_run_if_it_cannot_be_protected(tmp_path):
    command = ["env", "-u", "ORCHESTRATE_SCRATCH", sys.executable, "-c", "print('ran')"]
    trial = run_plainly(tmp_path, command, expect=1)
    assert trial.log.startswith("orchestrate: the probe cannot protect your files")
    assert "ran" not in trial.log.split()
    assert not trial.lines


def test_a_module_behind_a_shell_wrapper(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/train.py").write_text(
        "from toy import *\n"
        "toy_model = torch.compile(model, backend='eager')\n"
        "for x, _ in DataLoader(Numbers(16), 2): toy_model(x).sum().backward(); optimizer.step()"
    )
    trial = run_plainly(tmp_path, ["sh", "-c", '"$0" -m job.train; true', sys.executable], protect=False)
    assert trial.each("samples") == [8, 8]
    assert (trial.log, trial.warnings) == ("", [])


def test_torchrun_ranks_report_apart_and_share_out_the_data(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    trial = run_plainly(tmp_path, [*launcher, *address, SCRIPTS / "ranks.py"], env=LOOPBACK, seed=3)
    assert samples_by_rank(trial) == [[8] * 4] * 2
    assert (trial.facts["world_size"], trial.facts["epoch_batches"]) == (2, 4)
    assert sorted(trial.told["seen_0"] + trial.told["seen_1"]) == list(range(64))


def test_accelerate_launch_counts_each_sample_on_one_rank(tmp_path):
    # Its multi-GPU launcher is torchrun, and the script itself keeps to the CPU.
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    trial = run_plainly(tmp_path, [*launcher, *address, SCRIPTS / "accelerated.py"], env=LOOPBACK)
    assert samples_by_rank(trial) == [[8] * 8] * 2


def test_the_example_without_a_loader(torch_server):
    trial = torch_server.run([ROOT / "examples/no_loader.py", "16", "5"], batch=16, force={})
    assert trial.each("samples") == [16] * 5
    assert trial.facts["batch_size"] == 16


def test_the_example_that_appends_steps(tmp_path):
    trial = run_plainly(tmp_path, [sys.executable, ROOT / "examples/events.py", "5"], self_reporting=True)
    assert trial.each("samples") == [8] * 5
    assert trial.each("t") == sorted(trial.each("t"))


def test_the_example_that_writes_a_record(tmp_path):
    output = tmp_path / "trial-0/record.json"
    run_plainly(tmp_path, [sys.executable, ROOT / "examples/record.py", "8", output], self_reporting=True)
    assert json.loads(output.read_text())["ips"] > 0


def test_the_jax_example(tmp_path):
    command = [sys.executable, ROOT / "examples/jax_steps.py", "5"]
    trial = run_plainly(tmp_path, command, env={"JAX_PLATFORMS": "cpu"}, self_reporting=True)
    assert trial.each("samples") == [8] * 5
    assert trial.steps[-1]["loss"] < trial.steps[0]["loss"]

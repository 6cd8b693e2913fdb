"""Every flag, config key, exit code, JSON key and trial variable of release f5bf001 is still there."""

import csv
import json
import signal

import pytest
from cli.driver import fake, wait_for
from release.documents import json_keys
from release.stored import lists, unpack

FLAGS = lists("flags.txt")
ONE = ["grid", "--batch=8", "--workers=0", "--out=out"]


@pytest.mark.parametrize("command", FLAGS)
def test_flags(here, command):
    """A flag and its value are read before the `--help` that follows them."""
    here.run(command, "--no-such-flag", "--help", code=2)
    for flag in [*FLAGS[command], "-h", "--help-all"]:
        here.run(command, flag, "--help")


def test_formats_and_shells(here):
    for form in ("table", "json", "csv", "md", "markdown", "html", "JSON"):
        for command in ("grid", "tune", "resume", "report", "compare"):
            here.run(command, f"--format={form}", "--help")
    for shell in ("bash", "elvish", "fish", "powershell", "zsh"):
        assert "orchestrate" in here.run("completions", shell).stdout
    assert here.run("--version").stdout == here.run("-V").stdout != ""


def test_config_keys(here):
    def read(line, code=0):
        (here.path / "job.toml").write_text(line)
        here.run("estimate", "--model=gpt", "--config=job.toml", code=code)

    read("no_such_key = 1", code=2)
    for flag in sorted({*FLAGS["grid"], *FLAGS["vram"], *FLAGS["validate"]} - {"--config=name"}):
        name, _, value = flag[2:].partition("=")
        for key in {name, name.replace("-", "_")}:
            read(f"{key} = {json.dumps(value or True)}")
    for line in (
        'command = ["a", 1]',
        'command = "a b"',
        "worker.layers = 2",
        "axis.m = [1]",
        "axes.m = [1]",
    ):
        read(line)


@pytest.mark.parametrize(
    ("flag", "forms", "meaning"),
    [
        ("batch", "8..32|8..=32|8-32|8 - 32|8…32|8–32|8 16 32|[32, 8,16, 8]", [8, 16, 32]),
        ("batch", "8..24:8|8..24", [8, 16, 24]),
        ("workers", "0..2|0-2|0,1,2", [0, 1, 2]),
        ("timeout", "90|90s|90.0|1.5m|1m30s|1m 30s|90 SEC|1 min 30 secs|90000ms|1.5 minutes", 90),
        ("timeout", "1d|24h|24hr|24 hrs|1 day|23h60m|24 hours|1440mins|86400 seconds", 86_400),
        ("max_vram", "20G|20gb|20 GiB|20480|20480M|20480mb|20480MiB", {"mb": 20_480}),
        ("max_ram", "80%|0.8|80 %", {"percent": 80}),
        ("tolerance", "2%|2|0.02", 0.02),
        ("price_per_hour", "2.5|$2.5|2.5 €", 2.5),
    ],
)
def test_values_mean_what_they_meant(here, flag, forms, meaning):
    for form in forms.split("|"):
        here.run(*ONE, f"--{flag.replace('_', '-')}={form}", "--", "./missing", code=1)
        assert json.loads((here.path / "out/run.json").read_text())["request"]["options"][flag] == meaning


def test_json_keys(here, nvml):
    now = json_keys(here)
    lost = {name: set(keys) - now[name] for name, keys in lists("keys.txt").items()}
    assert not any(lost.values()), lost


def test_csv_columns(here):
    unpack("grid", here.path)
    header = next(csv.reader(here.run("report", "out", "--format=csv").stdout.splitlines()))
    cell = {key[9:] for key in lists("keys.txt")["report"] if key.startswith("trials[].")}
    assert cell - {"axes"} | {"best"} <= set(header)


def test_exit_codes(here):
    for name in ("grid", "slower", "nothing_fits"):
        unpack(name, here.path).rename(here.path / name)
    here.run("report", "grid", code=0)
    here.run("report", "nothing_fits", code=1)
    here.run("report", "nowhere", code=2)
    here.run("compare", "grid", "slower", "--fail-on-slowdown", code=3)
    here.run("monitor", "--", "sh", "-c", "exit 7", code=7)
    here.run("monitor", "--", "./train.py", code=126)
    here.run("monitor", "--", "./missing", code=127)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_exit_code_of_a_signal(here, number):
    # The tests themselves may run under nohup.
    process = here.start(*ONE, *fake("hang()"), wrapper=["env", "--default-signal"])
    wait_for(lambda: here.lines("hanging"))
    process.send_signal(number)
    assert process.wait(60) == 128 + number


def test_variables_and_placeholders(here):
    code = """
assert os.path.isdir(os.environ['ORCHESTRATE_SCRATCH'])
append('given', json.dumps([dict(os.environ), sys.argv[3:]])); record(ips=5)"""
    words = "{batch} {batch_size} {workers} {num_workers} {accumulate} {mode} {warmup_steps} {measure_steps}"
    options = ["--workers=3", "--effective-batch=32", "--axis=mode=fast"]
    assert here.json(*ONE, *options, *fake(code, output=True), words, "{scratch}")["best"]["ips"] == 5
    env, (filled, scratch) = json.loads(here.lines("given")[0])
    assert filled == "8 8 3 3 4 fast 100 300"
    names = ["BATCH", "WORKERS", "ACCUMULATE", "AXIS_MODE", "SCRATCH"]
    assert [env[f"ORCHESTRATE_{name}"] for name in names] == ["8", "3", "4", "fast", scratch]
    assert env["ORCHESTRATE_SEED"].isdigit() and env["ORCHESTRATE_EVENTS"]


def test_the_variable_of_a_profile(here):
    code = """
emit(event='facts', versions={'torch': '2.11.0'})
'ORCHESTRATE_PROFILE' in os.environ and append('given', os.environ['ORCHESTRATE_PROFILE'])
steps(count=20, epoch=0); steps(count=20, epoch=1)"""
    here.run("validate", "--batch=8", "--workers=0", "--profile-shapes", *fake(code))
    released = {"skip": 3, "steps": 5, "top": 5, "shapes": True, "memory": False, "stacks": False}
    assert released.items() <= json.loads(here.lines("given")[0]).items()

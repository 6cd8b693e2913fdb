"""`setup-worker`, with stand-ins for pip, cargo and the worker. scripts/check-install uses real ones."""

import fcntl
import glob
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cli.driver import BINARY, ROOT

pytestmark = pytest.mark.slow

GRID = ["grid", "--batch=8", "--workers=0", "--confirm=0", "--format=json"]
WORKER = """
import json, os, sys
if "--version" not in sys.argv:
    open("library_path", "w").write(os.environ["LD_LIBRARY_PATH"])
    with open(os.environ["ORCHESTRATE_EVENTS"], "a") as events:
        events.writelines(json.dumps({"t": n / 10, "samples": 8}) + "\\n" for n in range(1, 400))
"""
TOO_NEW = 'import sys; sys.exit("libc.so.6: version `GLIBC_2.99\' not found")'
PYTHON = """
import json, os, pathlib, shutil, sys
own, args = pathlib.Path(sys.argv[0]), sys.argv[1:]
if args[:2] == ["-m", "venv"]:
    pathlib.Path(args[-1], "bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(own, pathlib.Path(args[-1], "bin/python"))
elif args[:2] == ["-m", "pip"]:
    call = {"tool": "pip", "python": str(own), "args": args, "target": os.environ.get("PIP_TARGET")}
    print(json.dumps(call), file=open(os.environ["CALLS"], "a"))
    torch = own.parents[1] / "lib/python3.11/site-packages/torch"
    torch.mkdir(parents=True, exist_ok=True)
    (torch / "version.py").write_text("__version__ = '2.11.0+cpu'")
    print("Collecting torch")
    sys.exit(os.environ.get("PIP_FAILS"))
elif "find_spec" in args[1]:
    print(os.environ["USERS_TORCH"]) if "USERS_TORCH" in os.environ else sys.exit(1)
else:
    sys.exit("PYTHON_IS_OLD" in os.environ)
"""
CARGO = """
import json, os, pathlib, shutil, sys
print(json.dumps({"tool": "cargo", "libtorch": os.environ["LIBTORCH"]}), file=open(os.environ["CALLS"], "a"))
shutil.copytree(".", os.environ["CALLS"] + ".sources", dirs_exist_ok=True)
release = pathlib.Path(os.environ["CARGO_TARGET_DIR"], "release")
release.mkdir(parents=True, exist_ok=True)
shutil.copy(os.environ["BUILT"], release / "orchestrate-worker")
sys.exit(os.environ.get("CARGO_FAILS"))
"""


class Machine:
    """`orchestrate` in a folder that is all of PATH, an empty cache, and a Python that has no torch."""

    def __init__(self, path):
        self.path, self.bin, self.home = path, path / "bin", path / "cache/orchestrate/worker"
        self.bin.mkdir()
        shutil.copy(BINARY, self.bin / "orchestrate")
        self.env = {
            "PATH": str(self.bin),
            "XDG_CACHE_HOME": str(path / "cache"),
            "CALLS": str(path / "calls"),
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.add("python3", PYTHON)

    def add(self, name, code):
        (self.bin / name).write_text(f"#!{sys.executable} -S\n{code}")
        (self.bin / name).chmod(0o755)
        return str(self.bin / name)

    def add_compilers(self):
        self.add("cargo", CARGO)
        self.add("c++", "")
        self.env["BUILT"] = self.add("what-cargo-builds", WORKER)

    def torch(self, version):
        folder = self.path / f"torch-{version}"
        folder.mkdir()
        (folder / "version.py").write_text(f"__version__ = '{version}'\n")
        return str(folder)

    def run(self, *args, code=0, **env):
        command = [self.bin / "orchestrate", *args]
        done = subprocess.run(
            command, cwd=self.path, env={**self.env, **env}, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == code, done.stderr
        return done

    def calls(self):
        log = self.path / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def libtorch_of_a_grid(self):
        assert json.loads(self.run(*GRID).stdout)["best"]["ips"] == pytest.approx(80)
        return Path((self.path / "library_path").read_text()).parent


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_missing_worker_and_a_missing_libtorch_name_the_command(machine):
    assert "orchestrate setup-worker" in machine.run(*GRID, code=2).stderr
    machine.add("orchestrate-worker", "raise SystemExit('error while loading shared libraries: libc10.so')")
    said = machine.run(*GRID, code=2).stderr
    assert "cannot load libtorch 2.11" in said and "orchestrate setup-worker" in said
    said = machine.run(*GRID, code=2, USERS_TORCH=machine.torch("2.4.1")).stderr
    assert "is libtorch 2.4.1" in said and "orchestrate setup-worker" in said


def test_a_wheel_needs_no_rust_and_torch_is_downloaded_once_into_a_private_folder(machine):
    machine.add("orchestrate-worker", WORKER)
    machine.env.update(USERS_TORCH=machine.torch("2.4.1"), PIP_TARGET="elsewhere")
    assert machine.run("setup-worker").stdout == ""
    machine.run("setup-worker")
    (pip,) = machine.calls()
    assert machine.home in Path(pip["python"]).parents and pip["target"] is None
    assert pip["args"][-1] == "torch==2.11.0"
    assert machine.home in machine.libtorch_of_a_grid().parents


@pytest.mark.parametrize("variable", ["USERS_TORCH", "LIBTORCH"])
def test_a_suitable_torch_is_used_and_remembered(machine, variable):
    machine.add("orchestrate-worker", WORKER)
    torch = machine.torch("2.11.0+cu130")
    machine.run("setup-worker", **{variable: torch})
    assert machine.calls() == [] and machine.libtorch_of_a_grid() == Path(torch)


def test_a_remembered_torch_that_was_upgraded_is_replaced(machine):
    machine.add("orchestrate-worker", WORKER)
    torch = machine.env["USERS_TORCH"] = machine.torch("2.11.0")
    machine.run("setup-worker")
    Path(torch, "version.py").write_text("__version__ = '2.12.0'\n")
    machine.run("setup-worker")
    assert machine.home in machine.libtorch_of_a_grid().parents


def test_a_missing_worker_is_built_once_from_sources_that_cargo_accepts(machine):
    machine.add_compilers()
    torch = machine.env["USERS_TORCH"] = machine.torch("2.11.0")
    machine.run("setup-worker")
    machine.run("setup-worker")
    assert machine.calls() == [{"tool": "cargo", "libtorch": torch}]
    assert machine.libtorch_of_a_grid() == Path(torch) and not (machine.home / "build").exists()
    metadata = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    found = json.loads(subprocess.check_output(metadata, cwd=machine.path / "calls.sources"))["packages"]
    protocol, package = sorted(found, key=lambda package: package["name"])
    assert protocol["name"] == "orchestrate-protocol"
    assert package["name"] == "orchestrate-worker"
    assert [needed["name"] for needed in package["dependencies"] if "path" in needed] == [protocol["name"]]


def test_a_worker_that_is_too_new_for_the_system_is_built_again(machine):
    machine.add("orchestrate-worker", TOO_NEW)
    torch = machine.env["USERS_TORCH"] = machine.torch("2.11.0")
    said = machine.run("setup-worker", code=2).stderr
    assert "GLIBC_2.99" in said and "cargo is not on PATH" in said
    machine.add_compilers()
    machine.run("setup-worker")
    assert machine.libtorch_of_a_grid() == Path(torch)


def test_a_library_that_the_worker_lacks_is_named_before_any_trial(machine):
    source, library = machine.path / "empty.c", machine.path / "libabsent.so"
    source.write_text("int main(void) { return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    link = ["-Wl,--no-as-needed", f"-L{machine.path}", "-labsent"]
    subprocess.run(["cc", source, "-o", machine.bin / "orchestrate-worker", *link], check=True)
    library.unlink()
    said = machine.run(*GRID, code=2, LIBTORCH=machine.torch("2.11.0")).stderr
    assert "libabsent.so" in said and "orchestrate setup-worker" in said


def test_missing_compilers_are_named_before_the_download(machine):
    assert "install Rust" in machine.run("setup-worker", code=2).stderr
    machine.add("cargo", CARGO)
    assert "no C++ compiler" in machine.run("setup-worker", code=2).stderr
    assert machine.calls() == []


def test_a_failed_download_or_build_is_not_taken_for_done(machine):
    machine.add_compilers()
    said = machine.run("setup-worker", code=2, PIP_FAILS="no space left").stderr
    assert "no space left" in said and "could not download torch" in said
    said = machine.run("setup-worker", code=2, CARGO_FAILS="linker gave up").stderr
    assert "linker gave up" in said and "could not build the worker" in said
    machine.run("setup-worker")
    assert [call["tool"] for call in machine.calls()] == ["pip", "pip", "cargo", "cargo"]


def test_bad_input_is_named_and_nothing_is_installed(machine):
    machine.add("orchestrate-worker", WORKER)
    assert "python9 is needed" in machine.run("setup-worker", "--python=python9", code=2).stderr
    assert "3.10 or later" in machine.run("setup-worker", code=2, PYTHON_IS_OLD="1").stderr
    assert "is libtorch 2.4.1" in machine.run("setup-worker", code=2, LIBTORCH=machine.torch("2.4.1")).stderr
    named = {"ORCHESTRATE_WORKER": machine.add("mine", TOO_NEW), "LIBTORCH": machine.torch("2.11.0")}
    assert "correct ORCHESTRATE_WORKER" in machine.run("setup-worker", code=2, **named).stderr
    in_a_file = str(machine.bin / "python3")
    assert "set XDG_CACHE_HOME" in machine.run("setup-worker", code=2, XDG_CACHE_HOME=in_a_file).stderr
    assert machine.calls() == []


def test_a_second_setup_waits_for_the_first(machine):
    machine.add("orchestrate-worker", WORKER)
    machine.home.mkdir(parents=True)
    command = [machine.bin / "orchestrate", "setup-worker"]
    with (machine.home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        second = subprocess.Popen(command, env=machine.env, stderr=subprocess.PIPE, text=True)
        assert "Waiting" in second.stderr.readline() and machine.calls() == []
    assert "Ready" in second.communicate(timeout=60)[1]


def test_help_fits_a_screen_and_has_an_example(machine):
    lines = machine.run("setup-worker", "-h", COLUMNS="80").stdout.splitlines()
    assert len(lines) <= 24 and "orchestrate setup-worker" in lines[-1]


def test_the_binary_carries_every_source_of_the_probe_and_no_bytecode(here):
    def files(folder, pattern):
        names = glob.glob(f"**/{pattern}", root_dir=folder, recursive=True)
        return {name: (folder / name).read_bytes() for name in names}

    here.env["XDG_CACHE_HOME"] = str(here.path / "cache")
    here.run(*GRID, "--", "true", code=1)
    (probe,) = here.path.glob("cache/orchestrate/probe-*")
    unpacked = files(probe, "*.*")
    assert unpacked.pop("libkeep_probe.so") and unpacked == files(ROOT / "python/probe", "*.py")
    assert b".cpython-3" not in BINARY.read_bytes()

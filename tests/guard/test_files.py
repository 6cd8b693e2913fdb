"""The user's files stay as they were, while the script sees its own changes."""

import os
import shutil
import subprocess

import pytest
from guard.harness import PYTHONS, SCRIPTS, snapshot


@pytest.mark.parametrize("before_guard", ["", "import pathlib, shutil, glob, tempfile"])
@pytest.mark.parametrize("python", PYTHONS)
def test_random_changes_look_real_and_touch_nothing(project, python, before_guard):
    seeds = int(os.environ.get("GUARD_TEST_SEEDS", 20))
    for seed in range(seeds):
        project.write({f"{seed}/{name}": name for name in ("a", "b", "d/a", "d/b", "d/e/a", "e/d/b")})
        (project.folder / f"{seed}/link").symlink_to("d/a")
        (project.folder / f"{seed}/folder_link").symlink_to("d")
    plain = shutil.copytree(project.folder, project.base / "plain", symlinks=True)
    script, before = SCRIPTS / "random_changes.py", project.snapshot()
    expected = subprocess.check_output([python, script, str(seeds)], cwd=plain, text=True)

    seen = project.run(script, seeds, python=python, BEFORE_GUARD=before_guard)

    for line, expected_line in zip(seen.splitlines(), expected.splitlines()):
        assert line == expected_line
    assert len(seen) == len(expected)
    assert project.snapshot() == before


def test_a_kill_in_the_middle_of_writing_changes_nothing(project):
    project.write({"old.bin": "precious", "log.txt": "line"})
    before = project.snapshot()
    project.run_and_kill("""
        files = [open("old.bin", "w"), open("log.txt", "a"), open("cache.pkl", "w")]
        for file in files:
            print("half", file=file, flush=True)
        print("now", flush=True)
        input()
    """)
    assert project.snapshot() == before


def test_a_hard_link_is_no_way_to_the_original(project):
    project.write({"old": "precious"})
    before = project.snapshot()
    project.run("""
        import os, tempfile
        for link in ("link", tempfile.mkdtemp() + "/link"):
            os.link("old", link)
            assert open(link).read() == "precious"
            open(link, "w").close()
        os.symlink(os.path.abspath("old"), os.environ["SCRATCH"] + "/soft")
        open(os.environ["SCRATCH"] + "/soft", "w").close()
    """)
    assert project.snapshot() == before


def test_moving_a_folder_out_of_the_project_leaves_it_there(project):
    project.write({"out/deep/old": "precious"})
    before = project.snapshot()
    project.run("""
        import os, tempfile
        away = tempfile.mkdtemp() + "/away"
        os.rename("out", "moved")
        os.rename("moved", away)
        assert open(away + "/deep/old", "r+").read() == "precious" and not os.path.exists("out")
        open(away + "/deep/old", "w").close()
    """)
    assert project.snapshot() == before


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_share_one_view(project, method):
    project.write({"old": "old", "doomed": "", "sub/early": ""})
    before = project.snapshot()
    script = """
        import multiprocessing, os, pathlib, sys

        def child(pipe):
            assert not os.path.exists("sub/late")
            pipe.send(pathlib.Path("old").read_text())
            pipe.recv()
            assert os.path.exists("sub/late")
            pipe.send((pathlib.Path("old").read_text(), os.path.exists("doomed")))
            pathlib.Path("out/reply").write_text("reply")

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            here, there = context.Pipe()
            process = context.Process(target=child, args=(there,))
            os.mkdir("out")
            process.start()
            there.close()
            assert here.recv() == "old"
            pathlib.Path("old").write_text("new")
            os.remove("doomed")
            open("sub/late", "w").close()
            here.send(None)
            assert here.recv() == ("new", False)
            process.join()
            print(pathlib.Path("out/reply").read_text())
    """
    assert project.run(script, method) == "reply\n"
    assert project.snapshot() == before


def test_every_trial_can_make_its_output_folder_afresh(project):
    before = project.snapshot()
    for _ in range(2):
        project.run("""
            import os
            os.makedirs("output/train")
            assert not os.listdir("output/train")
            open("output/train/args.yaml", "w").close()
        """)
    assert project.snapshot() == before


def test_clearing_the_folder_that_holds_the_run_spares_the_run(project):
    project.write({"runs/job/trials/1.json": "{}", "runs/old/events": ""})
    before = project.snapshot()
    project.run("""
        import os, shutil
        shutil.rmtree("runs")
        os.mkdir("runs")
        open(os.environ["RUN_DIR"] + "/record.json", "w").close()
    """)
    assert project.snapshot() == before
    assert (project.run_dir / "trials/1.json").exists() and (project.run_dir / "record.json").exists()


@pytest.mark.parametrize("python", PYTHONS)
def test_temporary_files_sockets_locks_and_devices_work(project, python):
    os.mkfifo(project.folder / "fifo")
    before = project.snapshot()
    script = """
        import fcntl, io, multiprocessing, os, pickle, socket, subprocess, tempfile
        from multiprocessing import shared_memory

        with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
            file.write(b"x")
            file.flush()
            subprocess.check_call(f"cp '{file.name}' '{folder}/copy'", shell=True)
            assert os.listdir(folder) == ["copy"]
            socket.socket(socket.AF_UNIX).bind(folder + "/s")
        tempfile.TemporaryFile().write(b"x")
        tempfile.TemporaryFile(dir=".").write(b"x")
        with multiprocessing.get_context("fork").Manager() as manager:
            assert manager.list([1])[0] == 1
        memory = shared_memory.SharedMemory(create=True, size=8)
        memory.close()
        memory.unlink()
        open(os.devnull, "w").write("x")
        assert "status" in os.listdir("/proc/self") and not os.path.exists("/proc/self/nothing")
        reader = os.open("fifo", os.O_RDONLY | os.O_NONBLOCK)
        os.write(os.open("fifo", os.O_WRONLY), b"x")
        assert os.read(reader, 1) == b"x"
        assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]
        first, second = open("a.lock", "w"), open("a.lock", "w")
        assert first.name == "a.lock" and isinstance(first.buffer.raw, io.FileIO)
        fcntl.flock(first, fcntl.LOCK_EX)
        try:
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("locked", file=open("/dev/stdout", "w"), flush=True)
    """
    assert project.run(script, python=python) == "locked\n"
    assert project.snapshot() == before


def test_an_error_names_the_scripts_own_path(project):
    output = project.run("""
        try:
            open("missing/file", "w")
        except FileNotFoundError as error:
            print(error)
    """)
    assert output == "[Errno 2] No such file or directory: 'missing/file'\n"


def test_other_programs_find_what_the_script_made(project):
    project.write({"train.py": "code"})
    before = project.snapshot()
    output = project.run("""
        import os, subprocess
        os.mkdir("out")
        subprocess.check_call(["cp", "train.py", "out/"])
        assert os.system("echo diff > out/diff.txt") == 0
        print(subprocess.check_output(["cat", "train.py", "diff.txt"], cwd="out", text=True), end="")
    """)
    assert output == "codediff\n"
    assert project.snapshot() == before


def test_a_database_is_changed_only_for_the_trial(project):
    create = "import sqlite3; sqlite3.connect('study.db').executescript('create table t(x)')"
    subprocess.check_call([PYTHONS[0], "-c", create], cwd=project.folder)
    before = project.snapshot()
    output = project.run("""
        import sqlite3
        sqlite3.connect("study.db").executescript("insert into t values (1)")
        sqlite3.connect(":memory:").execute("create table t(x)")
        print(sqlite3.connect("file:study.db?mode=ro", uri=True).execute("select * from t").fetchall())
    """)
    assert output == "[(1,)]\n"
    assert project.snapshot() == before


def test_a_self_reporting_program_is_guarded_once_it_imports_a_framework(project):
    project.module("torch", "")
    script = "open('early', 'w').close(); import torch; open('late', 'w').close()"
    project.run(script, SELF_REPORTING="1")
    assert (project.folder / "early").exists() and not (project.folder / "late").exists()


def test_library_caches_gain_files_and_lose_none(project):
    hub = project.base / "home/.cache/torch/hub"
    hub.mkdir(parents=True)
    for name in ("overwritten", "deleted"):
        (hub / name).write_text("weights")
    before = snapshot(hub)
    project.run("""
        import os
        hub = os.path.expanduser("~/.cache/torch/hub/")
        with open(hub + "partial", "w") as file:
            file.write("download")
        os.rename(hub + "partial", hub + "new")
        open(hub + "overwritten", "w").close()
        os.remove(hub + "deleted")
        open(hub + "deleted", "w").close()
    """)
    assert (hub / "new").read_text() == "download"
    assert snapshot(hub, skip=hub / "new") == before


def test_a_cache_variable_that_names_the_project_waives_nothing(project):
    before = project.snapshot()
    project.run("open('new', 'w').close()", TRITON_CACHE_DIR=str(project.folder))
    assert project.snapshot() == before

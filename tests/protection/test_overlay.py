"""What the overlay covers, and what must still work inside it."""

import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from cli.driver import BINARY, fake, wait_for, words_of
from protection.jobs import ONE, files_of, listed, log_of, python, write
from protection.machines import ROOT, SCRIPTS, WITH_OVERLAY

USER = WITH_OVERLAY["ordinary user"]
on_each_machine = pytest.mark.parametrize("machine", [ROOT, USER], ids=["root", "user"])


def test_forked_trials_are_covered_and_each_starts_from_the_real_files(here):
    write(here.path, {"out/best.pt": "precious", "old/ck.pt": "precious"})
    before = files_of(here.path)
    options = ["--batch=8,16,32", "--workers=1", *ONE[3:], "--out=runs/job"]
    report = here.json("grid", *options, "--", sys.executable, SCRIPTS / "train.py", wrapper=USER)
    trials = here.trials("runs/job")
    assert {(trial["status"], trial["forked"]) for trial in trials} == {("SUCCESS", False), ("SUCCESS", True)}
    assert files_of(here.path) == before
    assert listed(report, here.path) == {
        ("old", "delete"),
        ("out/best.pt", "write"),
        ("out/last.pt", "write"),
    }
    assert len({line for line in log_of(here.path).splitlines() if "capabilities" in line}) == 1


@on_each_machine
def test_a_wrapper_may_clear_every_folder_even_the_one_that_holds_the_run(here, machine):
    script = 'set -e; rm -rf out runs; mkdir out runs; "$@" 2>&1 | tee train.log'
    write(here.path, {"out/best.pt": "precious", "train.log": "precious", "train.sh": script})
    before = files_of(here.path)
    result = here.run(*ONE, "--", "bash", "train.sh", *python("print('hello')")[1:], wrapper=machine)
    assert files_of(here.path) == before
    assert "hello" in log_of(here.path) and "Your files are untouched" in words_of(result)


@on_each_machine
def test_places_beyond_the_working_directory_are_covered(here, machine):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        write(here.path, {"repo/.git/HEAD": "", "repo/src/a": "", "home/notes": "", "odd, name:/a": ""})
        write(Path(shared), {"data": "precious"})
        before = files_of(here.path)
        here.env["HOME"] = str(here.path / "home")
        line = f"rm -r ../.git ~/notes ../../odd* {shared}/data"
        here.run(
            *ONE, *python(f"assert not os.system('{line}')"), wrapper=machine, cwd=here.path / "repo/src"
        )
        assert files_of(here.path) == before and os.listdir(shared) == ["data"]


@on_each_machine
def test_links_into_shared_memory_and_the_temporary_folder_are_covered(here, machine):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared, tempfile.TemporaryDirectory() as temporary:
        write(Path(shared), {"best.pt": "precious"})
        (here.path / "jobs").mkdir()
        (here.path / "jobs/out").symlink_to(shared)
        (here.path / "logs").symlink_to(temporary)
        report = here.json(*ONE, *python("os.system('rm jobs/o*/*; cd l*; touch new')"), wrapper=machine)
        assert (os.listdir(shared), os.listdir(temporary)) == (["best.pt"], [])
    assert listed(report, here.path) == {(f"{shared}/best.pt", "delete"), (f"{temporary}/new", "write")}


@on_each_machine
def test_a_disk_that_is_mounted_inside_the_project_is_covered(here, machine):
    write(here.path, {"project/out/best.pt": "precious", "project/train.log": "", "disk/a": "precious"})
    (here.path / "project/my data").mkdir()
    before = files_of(here.path)
    # Only in a namespace of the test's own.
    mounted = [*ROOT, "unshare", "--mount", "sh", "-c", 'mount --bind ../disk "my data" && exec "$@"', "-"]
    code = "assert not os.system('rm my*/a; echo a > train.log'); import shutil; shutil.rmtree('out')"
    here.run(*ONE, *python(code), wrapper=mounted + machine, cwd=here.path / "project")
    assert files_of(here.path) == before


@on_each_machine
def test_the_trial_keeps_its_identity_its_shared_memory_and_its_servers(here, machine):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(folder + "/socket")
        server.listen()
        code = f"""if True:
            import socket
            from multiprocessing import shared_memory
            socket.socket(socket.AF_UNIX).connect('{folder}/socket')
            socket.socket(socket.AF_UNIX).bind('{folder}/new')
            shared_memory.SharedMemory(create=True, size=8).unlink()
            print(os.getuid(), os.stat('.').st_uid, os.stat('/dev/shm').st_dev, os.environ['HOME'])
        """
        here.run(*ONE, *python(code), wrapper=machine)
        assert os.listdir(folder) == ["socket"]
    uid = 1234 if machine is USER else 0
    assert f"{uid} {uid} {os.stat('/dev/shm').st_dev} {here.env['HOME']}\n" in log_of(here.path)


@pytest.mark.skipif(os.geteuid() != 0, reason="NOT TESTED: only root can give files to another user")
def test_an_ordinary_user_can_work_in_a_project_that_others_own(here):
    with tempfile.TemporaryDirectory() as base:
        project = Path(base, "team/project")
        steps = """seq -f '{"t": %g, "samples": 8}' 20 >> $(printenv ORCHESTRATE_EV""ENTS)"""
        script = f"set -e; echo new | tee train.log out/deep/best.pt out/new; rm -r old; {steps}"
        write(project, {"train.sh": script, "train.log": "precious", "out/deep/best.pt": "", "old/a": ""})
        shutil.copy(BINARY, base)
        os.system(f"chmod 755 {base}; chgrp -R 4321 {project}; chmod -R g+w {project}")
        before = files_of(project)
        # This user may not be able to reach the binary where it was built.
        member = ["setpriv", "--reuid=1234", "--regid=1234", "--groups=4321"]
        member += ["sh", "-c", f'shift; exec {base}/{BINARY.name} "$@"', "-"]
        here.env.update(HOME=base, XDG_CACHE_HOME=f"{project}/runs/cache")
        result = here.run(*ONE, "--", "sh", "train.sh", "{batch}", "{workers}", wrapper=member, cwd=project)
        assert files_of(project) == before
        assert "diverted: old, out/deep/best.pt, out/new, train.log." in words_of(result)
        assert not list(project.glob("runs/*/scratch"))


def test_a_script_may_clear_its_scratch_folder(here):
    code = "import shutil; shutil.rmtree(sys.argv[4]); os.mkdir(sys.argv[4]); open('new', 'w').close()"
    assert listed(here.json(*ONE, *python(code), "{scratch}"), here.path) == {("new", "write")}


def test_resuming_removes_the_layers_that_a_killed_run_left(here):
    code = "import time; os.makedirs('new/inner'); os.chmod('new', 0o555); print('ready')"
    code += "; time.sleep(float(os.environ['PAUSE']))"
    here.env["PAUSE"] = "60"
    parent = here.start(*ONE, *python(code), wrapper=USER)
    wait_for(lambda: "ready" in log_of(here.path))
    parent.kill()
    parent.wait()
    here.env["PAUSE"] = "0"
    here.run(*ONE, *python(code), wrapper=USER)
    assert files_of(here.path) == {} and not list(here.path.glob("runs/*/scratch"))


def test_a_kept_scratch_folder_holds_what_the_trial_wrote(here):
    here.run(*ONE, "--keep-scratch", *python("open('new', 'w').write('text')"))
    (scratch,) = here.path.glob("runs/*/scratch/*")
    assert Path(f"{scratch}/files{here.path}/new").read_text() == "text" and not (here.path / "new").exists()


def test_a_flood_of_new_files_hides_no_old_one(here):
    write(here.path, {"zzz": "precious"})
    code = "[open(str(name), 'w').close() for name in [*range(300), 'zzz']]"
    changes = listed(here.json(*ONE, *python(code)), here.path)
    assert len(changes) == 50 and ("zzz", "write") in changes


def test_no_protect_and_a_program_that_reports_for_itself_write_for_real(here):
    waived = here.run(*ONE, "--no-protect", *python("os.system('touch waived')"))
    own = here.run(*ONE, *fake("open('own', 'w').close(); steps()"))
    assert (here.path / "waived").exists() and (here.path / "own").exists()
    assert "untouched" not in words_of(waived) + words_of(own)


def test_a_run_that_the_release_stored_is_not_called_untouched(here):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/v1", here.path / "old")
    path = here.path / "old/trials/b64-w8-t1.json"
    path.write_text(
        json.dumps({**json.loads(path.read_text()), "diverted": [{"path": "/a", "action": "write"}]})
    )
    words = words_of(here.run("report", "old"))
    assert "diverted: /a" in words and "untouched" not in words

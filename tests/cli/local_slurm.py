"""A real Slurm on 127.0.0.1: two nodes of 8 CPUs and 2 make-believe GPUs, with its own munge and ports."""

from __future__ import annotations

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

CONFIG = """\
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.sock,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
KillWait=10
MessageTimeout=60
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000 Gres=gpu:2 Port={ports[1]}
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000 Gres=gpu:2 Port={ports[2]}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, home: Path) -> None:
        self.home = home
        # Nothing of a cluster that these tests may themselves be running on must reach the commands.
        self.env = {name: value for name, value in os.environ.items() if not is_slurms(name)}
        self.env["SLURM_CONF"] = str(home / "slurm.conf")

    def __call__(self, *words: object, cwd: Path | None = None) -> str:
        done = subprocess.run(list(map(str, words)), env=self.env, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, f"{words}: {done.stderr}"
        return done.stdout.strip()

    def jobs(self, states: str = "PENDING,RUNNING,COMPLETING", show: str = "%i") -> list[str]:
        return self("squeue", "--noheader", "--array", f"--states={states}", f"--format={show}").splitlines()

    def clear(self) -> None:
        self("scancel", "--quiet", f"--user={getpass.getuser()}")
        self.wait_until(lambda: not self.jobs())

    def wait_until(self, fact: Callable[[], object]) -> None:
        deadline = time.monotonic() + 120
        while not fact():
            assert time.monotonic() < deadline, (self.home / "daemons.log").read_text()[-4000:]
            time.sleep(0.1)


def is_slurms(variable: str) -> bool:
    return variable.startswith(("SLURM", "SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_"))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def find(name: str) -> str | None:
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")


def is_installed() -> bool:
    return all(map(find, ["slurmctld", "slurmd", "sbatch", "munged"]))


def program(name: str) -> str:
    found = find(name)
    assert found, f"{name} is missing: scripts/setup-tests installs Slurm and munge"
    return found


def stop(daemon: subprocess.Popen[bytes]) -> None:
    daemon.terminate()
    try:
        daemon.wait(20)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()


@contextmanager
def running() -> Iterator[Slurm]:
    with ExitStack() as stack:
        # Short, since it holds sockets, and open to all, as munge demands.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        home.chmod(0o755)
        for name in ["state", "n1", "n2"]:
            (home / name).mkdir()
        for name in ["gpu0", "gpu1"]:
            (home / name).symlink_to("/dev/null")
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
        (home / "slurm.conf").write_text(
            CONFIG.format(home=home, user=getpass.getuser(), ports=free_ports(3))
        )
        slurm = Slurm(home)
        log = stack.enter_context((home / "daemons.log").open("a"))

        def start(name: str, *words: str) -> None:
            command = [program(name), *words]
            stack.callback(stop, subprocess.Popen(command, env=slurm.env, cwd=home, stdout=log, stderr=log))

        slurm(program("mungekey"), "--create", f"--keyfile={home}/key")
        files = {"key-file": "key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "seed"}
        start("munged", "--foreground", *(f"--{flag}={home / name}" for flag, name in files.items()))
        slurm.wait_until((home / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "n1")
        start("slurmd", "-D", "-N", "n2")
        slurm.wait_until(lambda: slurm("sinfo", "--noheader", "-p", "main", "--format=%D %t") == "2 idle")
        stack.callback(slurm.clear)
        yield slurm

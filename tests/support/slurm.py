"""A real Slurm cluster on loopback: munged, slurmctld and two slurmd, with four made-up GPUs."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.parts import free_port, need, serving

_CONFIG = """\
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 RealMemory=8000 Gres=gpu:2
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=one,two Default=YES State=UP
PartitionName=short Nodes=one,two MaxTime=1 State=UP
"""


class Cluster:
    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def call(self, *command):
        return subprocess.run(command, env={**os.environ, **self.env}, capture_output=True, text=True).stdout

    def queue(self):
        """The ids of the jobs that wait or run."""
        return self.call("squeue", "--noheader", "--format=%i").split()


@contextmanager
def running_slurm():
    need("apptainer")
    folder = Path(tempfile.mkdtemp(prefix="slurm-"))  # A socket's path has to be short.
    (folder / "state").mkdir()
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, ports=[free_port() for _ in range(3)]))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (folder / "munge.key").write_bytes(os.urandom(64))
    (folder / "munge.key").chmod(0o600)
    cluster = Cluster(folder)
    files = {"socket": "munge.sock", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    munged = [need("munged"), "--foreground", "--force", *(f"--{flag}={folder / name}" for flag, name in files.items())]
    # The daemons listen on the address of their host's name, so each gets a name of its own: localhost.
    on_loopback = ["env", f"SLURM_CONF={folder}/slurm.conf", "unshare", "--uts", "sh", "-c"]
    on_loopback += ['hostname localhost && exec "$@"', "sh"]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(serving(munged, folder / "munged.log", (folder / "munge.sock").exists))
        controller = [*on_loopback, need("slurmctld"), "-D"]
        stack.enter_context(serving(controller, folder / "log", lambda: "UP" in cluster.call("scontrol", "ping")))
        for node in ("one", "two"):

            def is_idle(node=node):
                return cluster.call("sinfo", "--noheader", f"--nodes={node}", "--format=%t").strip() == "idle"

            stack.enter_context(serving([*on_loopback, need("slurmd"), "-D", "-N", node], folder / node, is_idle))
        stack.callback(cluster.call, "scancel", f"--user={os.getuid()}")
        yield cluster

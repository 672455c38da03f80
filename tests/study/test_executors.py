"""Real worker processes, and a real Slurm."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from studies import PLUGIN, SETTINGS, TROUBLED, cells, start, until

from dgw_interp.checkpoint.store import read_record
from dgw_interp.study.run import local
from dgw_interp.study.run import slurm as cluster

pytestmark = pytest.mark.usefixtures("troubled_method")

HALTED = "out/runs/cmnist-mini-5-troubled-s1.safetensors"
FLAGS = ("s.toml", "--out", "out", "--device", "cpu")


def same_results(folder, undisturbed):
    for suffix in ("md", "tex", "csv", "json"):
        name = f"scores.{suffix}"
        assert (folder / "out" / name).read_bytes() == (undisturbed / name).read_bytes()
    # No step was lost, and none was taken twice.
    assert (folder / "steps").read_text().split() == [str(step) for step in range(1, 21)]


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("dgw_interp.devices._try_out", lambda _: None)
    assert local.worker_devices((), None) == ["cuda:0", "cuda:1"]
    assert local.worker_devices((), 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert local.worker_devices(["cuda:1"], 2) == ["cuda:1", "cuda:1"]


def test_an_error_in_a_run_is_kept_with_its_traceback(cli, in_process):
    Path("s.toml").write_text(TROUBLED.replace("[settings]", '[settings]\ntrouble = "raise"'))
    ran = cli("study", *FLAGS)
    assert ran.code == 1 and "troubled-s1 failed. KeyError: 'mislaid'" in ran.err
    assert "in losses" in Path("out/runs/errors/cmnist-mini-5-troubled-s1.txt").read_text()
    assert str(Path.cwd()) not in Path("out/study.json").read_text()


def test_a_crashed_worker_does_not_stop_the_others(cli, monkeypatch):
    monkeypatch.setenv("DGW_INTERP_PLUGINS", str(PLUGIN))
    monkeypatch.setattr("dgw_interp.methods.registry.load_plugins", lambda: None)
    Path("s.toml").write_text(
        f'{SETTINGS}\n[runs]\ntroubled = {{ trouble = "crash" }}\nvanilla = {{}}\n'
        '[[grid]]\ndata = "cmnist-mini"\n[[table]]\nname = "scores"\noracle = false'
    )
    ran = cli("study", *FLAGS, "--json")
    assert ran.code == 1 and "troubled-s0 failed. Its process was killed by signal 9" in ran.err
    assert [run["state"] for run in json.loads(ran.out)["results"]] == ["failed", "done"]
    failed, done = cells("out").values()
    assert (failed["mean"], failed["state"]) == (None, "failed") and done["mean"] > 0


def test_a_killed_study_is_finished_by_a_second_on_the_same_folder(
    cli, tmp_path, undisturbed, monkeypatch
):
    Path("s.toml").write_text(TROUBLED)
    first = start(tmp_path, *FLAGS, HALT_IN=str(tmp_path))
    try:
        until(lambda: Path("halted").exists() or first.poll() is not None, "the run to halt")
        assert first.poll() is None, Path("said").read_text()

        def note(message, *values):
            # The second study has found the run taken. Only now does the first one die.
            if "another process" in message:
                first.kill()

        monkeypatch.setattr(local._log, "info", note)
        monkeypatch.setattr("dgw_interp.methods.registry.load_plugins", lambda: None)
        monkeypatch.setenv("DGW_INTERP_PLUGINS", str(PLUGIN))
        monkeypatch.setenv("HALT_IN", str(tmp_path))
        ran = cli("study", *FLAGS)
        assert ran.code == 0 and "Training 1 of 2 runs" in ran.err
        assert first.wait() == -9
    finally:
        first.kill()
    until(lambda: not running(Path("halted").read_text()), "the orphaned worker to end")
    same_results(tmp_path, undisturbed)


def free_ports():
    with socket.socket() as one, socket.socket() as other:
        one.bind(("127.0.0.1", 0))
        other.bind(("127.0.0.1", 0))
        return one.getsockname()[1], other.getsockname()[1]


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """A one-node Slurm on loopback. It has no authentication, so it lives only for the test."""
    pytest.importorskip("submitit")
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    daemons = [shutil.which(name, path=path) for name in ("slurmctld", "slurmd")]
    if not (all(daemons) and shutil.which("sbatch") and os.getuid() == 0):
        pytest.skip("needs Slurm's daemons, and root to start them")
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    controller, node = free_ports()
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
JobRequeue=0
MaxArraySize=2
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=test Nodes=ALL Default=YES State=UP
""")
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    with ExitStack() as stack:
        log, started = stack.enter_context((folder / "log").open("w")), []
        for daemon in daemons:
            started.append(
                stack.enter_context(subprocess.Popen([daemon, "-D"], stdout=log, stderr=log))
            )
            stack.callback(started[-1].terminate)

        def idle():
            assert all(each.poll() is None for each in started), (folder / "log").read_text()
            return "idle" in ask("sinfo", "--noheader")

        until(idle, "the node")
        yield
        ask("scancel", "--partition=test")
        until(lambda: not ask("squeue", "--noheader"), "the queue to empty")


def test_a_study_runs_as_a_job_array_and_survives_preemption(cli, slurm, tmp_path, undisturbed):
    Path("bad.toml").write_text(TROUBLED + 'partition = "nowhere"')
    assert cli("study", "bad.toml", *FLAGS[1:], "--slurm").refused("Slurm refused", "partition")

    Path("s.toml").write_text(TROUBLED)
    # As from inside another job, whose CPU binding srun would refuse.
    inherited = {"SLURM_JOB_ID": "999", "SLURM_CPU_BIND": "mask_cpu:0xF000"}
    first = start(tmp_path, *FLAGS, "--slurm", HALT_IN=str(tmp_path), **inherited)
    try:
        until(lambda: Path("halted").exists() or first.poll() is not None, "the job to halt")
        assert first.poll() is None, Path("said").read_text()
    finally:
        first.kill()
        first.wait()
    (job,) = (path.read_text() for path in Path("out/runs/slurm").glob("*-s1.*.job"))
    assert job.endswith("_1")
    ask("scancel", "--signal=USR2", job)
    until(lambda: "Restarts=1" in ask("scontrol", "show", "job", job), "the job to be requeued")
    assert read_record(Path(HALTED)).trained_steps == 14

    ran = cli("study", *FLAGS, "--slurm")
    assert ran.code == 0, ran.err
    assert "in the queue already" in ran.err and "Submitted" not in ran.err
    same_results(tmp_path, undisturbed)


def test_arrays_keep_to_the_sites_limit_and_gpu_jobs_refuse_the_cpu(cli, slurm, monkeypatch):
    import submitit

    arrays = []

    def submit(self, job, tasks, devices, marks):
        assert "SLURM_CPU_BIND" not in os.environ
        assert {"SLURM_CONF", "SBATCH_ACCOUNT"} <= set(os.environ)
        arrays.append(devices)
        for mark in marks:
            mark.write_text("Not run.")
        return [SimpleNamespace(job_id=mark.name) for mark in marks]

    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", submit)
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0)
    monkeypatch.setenv("SLURM_JOB_ID", "999")
    monkeypatch.setenv("SBATCH_ACCOUNT", "mine")
    monkeypatch.setenv("SLURM_CPU_BIND", "cores")
    Path("s.toml").write_text(TROUBLED.replace("[0, 1]", "[0, 1, 2]") + "gpus = 1")
    assert cli("study", "s.toml", "--slurm").code == 1
    assert arrays == [["cuda", "cuda"], ["cuda"]]

"""Submitting shards as a Slurm job array, and following them without `sacct`."""

import dataclasses
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rfx._errors import RunError, UsageError, flag, whole_number
from rfx.engine.progress import Progress

_POLL_SECONDS = 2.0
_SQUEUE_TRIES = 30
_USERS_SETTINGS = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclasses.dataclass(frozen=True)
class Slurm:
    """The options of `cluster=slurm`."""

    tasks: int = 4
    partition: str | None = None
    account: str | None = None
    time: int | str = 60
    cpus: int = 4
    gpus: int = 0
    memory: str | None = None
    throttle: int | None = None
    requeues: int = 20
    setup: Sequence[str] = ()
    sbatch: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wait: bool = False

    def parameters(self) -> dict[str, Any]:
        """Checked, and under submitit's names."""
        flag("cluster.wait", self.wait)
        tasks, minutes = whole_number("cluster.tasks", self.tasks), _minutes(self.time)
        if not isinstance(self.sbatch, Mapping):
            raise UsageError(
                "cluster.sbatch must map options to values, as in cluster.sbatch.qos=high, not "
                f"{self.sbatch!r}."
            )
        for name in self.sbatch:
            if not re.fullmatch(r"[A-Za-z][\w-]*", str(name)) or name in (
                "array",
                "output",
                "error",
                "signal",
                "time",
            ):
                raise UsageError(
                    f"cluster.sbatch cannot set {name!r}: give a long sbatch option that rfx does not set."
                )
        named = {"partition": self.partition, "account": self.account, "memory": self.memory}
        for name, value in {**named, **self.sbatch}.items():
            if re.search(r"[\x00-\x1f]", str(value)):
                raise UsageError(
                    f"The cluster option {name} holds a line break or a control character: remove it."
                )
        return {
            "job_name": "rfx",
            "partition": self.partition,
            "account": self.account,
            "time": minutes,
            "cpus_per_task": whole_number("cluster.cpus", self.cpus),
            "gpus_per_node": whole_number("cluster.gpus", self.gpus, 0) or None,
            "mem": self.memory,
            "array_parallelism": tasks
            if self.throttle is None
            else whole_number("cluster.throttle", self.throttle),
            # Slurm may send the warning a minute early, and it kills a task that has not yet set its handler.
            "signal_delay_s": max(1, min(90, minutes * 60 - 100)),
            "setup": [self.setup] if isinstance(self.setup, str) else [str(line) for line in self.setup],
            "srun_args": [f"--cpus-per-task={int(self.cpus)}"],  # some releases' srun does not inherit it
            "additional_parameters": {
                "requeue": True,
                **{k: v for k, v in self.sbatch.items() if v is not False and v is not None},
            },
            "stderr_to_stdout": True,
        }


def _minutes(given: Any) -> int:
    """Minutes, or Slurm's [days-]hours:minutes:seconds."""
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(given)):
        days, hours, minutes, seconds = (int(part) for part in match.groups("0"))
        given = (days * 24 + hours) * 60 + minutes + bool(seconds)
    return whole_number("cluster.time (minutes, or [days-]hours:minutes:seconds)", given, 2)


@dataclasses.dataclass(frozen=True)
class _Task:
    work: Callable[[str, str, str], None]
    folder: str
    request: str
    shard: str

    def __call__(self) -> None:
        # submitit ignores SIGTERM. Finished blocks are on disk, so a cancelled task can end at once.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.work(self.folder, self.request, self.shard)

    def checkpoint(self) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def check_available(folder: Path) -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UsageError(
            "cluster=slurm needs sbatch, srun and squeue on the PATH: run it on a login node, or use "
            "shard=i/N."
        )
    if re.search(r"[%\\\x00-\x1f]", str(folder.resolve())):
        raise UsageError(
            f"Slurm cannot write logs under {folder}: choose an out without %, \\ or line breaks."
        )


def submit(options: Slurm, folder: Path, request: str, work: Callable[[str, str, str], None]) -> str:
    """Run `work(folder, request, "i/N")` in each task of an array, and return its job id."""
    import submitit

    executor = submitit.SlurmExecutor(
        folder.resolve() / "slurm", whole_number("cluster.requeues", options.requeues, 0)
    )
    executor.update_parameters(**options.parameters())
    tasks = [
        _Task(work, str(folder.resolve()), request, f"{index}/{int(options.tasks)}")
        for index in range(int(options.tasks))
    ]
    settings = {name: value for name, value in os.environ.items() if name.startswith(_USERS_SETTINGS)}
    try:
        with submitit.helpers.clean_env():  # or the variables of an enclosing job would reach the tasks
            os.environ.update(settings)
            return executor.submit_array(tasks)[0].job_id.partition("_")[0]
    except submitit.core.utils.FailedJobError as error:
        raise UsageError(f"Slurm refused the job. Check the cluster options: {str(error).strip()}") from None


def follow(job_id: str, blocks_left: Callable[[], int]) -> None:
    """Show progress from the block files until no task of the job is left."""
    left = blocks_left()
    with Progress(left, unit="blocks") as bar:
        while True:
            alive, now = _is_alive(job_id), blocks_left()
            if left:
                bar.advance(left - now)
            left = now
            if not alive:
                return
            time.sleep(_POLL_SECONDS)


def _is_alive(job_id: str) -> bool:
    for _ in range(_SQUEUE_TRIES):
        answer = subprocess.run(
            ["squeue", "--noheader", "--format=%T", f"--jobs={job_id}"], capture_output=True, text=True
        )
        if answer.returncode == 0 or "Invalid job id" in answer.stderr:
            return bool(answer.stdout.strip())
        time.sleep(_POLL_SECONDS)  # a busy controller does not mean that the job has ended
    raise RunError(
        f"squeue does not answer ({answer.stderr.strip()}). Job {job_id} may still be running: see rfx "
        "status."
    )

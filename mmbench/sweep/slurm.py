"""Units on Slurm, through submitit. Nothing else of mmbench is imported before a job knows its rank."""

import getpass
import os
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmbench.errors import MMBenchError, UsageError

if TYPE_CHECKING:
    from mmbench.sweep.suite import Cluster
    from mmbench.sweep.units import Unit

_WARNING_SECONDS = 30  # before the time limit, when a job is told to requeue itself
_ARRAY_SIZE = 1000  # Slurm's usual limit


class SlurmWork:
    def __call__(self, folder: Path) -> None:
        import submitit

        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
        from mmbench.sweep.worker import work_on

        work_on(folder)

    def checkpoint(self, folder: Path) -> Any:
        """submitit calls this at the time limit and on pre-emption. The training has been saving itself all along."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, folder)


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise UsageError(
            "This suite has a [slurm] table, but there is no sbatch here. --local runs it on this machine."
        )
    if not find_spec("submitit"):
        raise UsageError("Slurm needs submitit, which the extra `slurm` brings: pip install submitit")


def submit(units: Sequence[Unit], cluster: Cluster, after: Sequence[str]) -> list[str]:
    """As job arrays, which begin once those in `after` have ended in any way. Return the id of the last, if any."""
    import submitit

    for some in batched(units, _ARRAY_SIZE, strict=False):
        executor = submitit.SlurmExecutor(some[0].folder.parent / "slurm", max_num_timeout=cluster.requeues + 1)
        waits = {"dependency": f"afterany:{':'.join(after)}"} if after else {}
        executor.update_parameters(
            job_name="mmbench",
            partition=cluster.partition,
            account=cluster.account,
            nodes=cluster.nodes,
            gpus_per_node=cluster.gpus or None,
            ntasks_per_node=cluster.gpus or 1,
            cpus_per_task=cluster.cpus,
            mem=cluster.memory,
            time=cluster.time,
            array_parallelism=cluster.concurrency,
            signal_delay_s=_WARNING_SECONDS,
            setup=cluster.setup,
            srun_args=["--kill-on-bad-exit=1"],
            additional_parameters={"requeue": True, **waits, **cluster.sbatch},
        )
        try:
            jobs = executor.map_array(SlurmWork(), [unit.folder for unit in some])
        except submitit.core.utils.FailedJobError as error:
            raise UsageError(f"Slurm refused the jobs: {error}") from error
        for unit, job in zip(some, jobs, strict=True):
            unit.set_slurm_id(job.job_id)
        after = [jobs[0].job_id.partition("_")[0]]
    return list(after)


def queue_states() -> dict[str, str]:
    """Of this user's jobs that Slurm still holds. `sacct` would need accounting, which not every cluster has."""
    command = ["squeue", "--noheader", "--array", "--all", "--format=%i %T", f"--user={getpass.getuser()}"]
    # The user's own defaults for squeue may hide some jobs, which would then be submitted twice.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise MMBenchError(f"squeue failed, so it is unknown which jobs still run: {done.stderr.strip()}")
    return {job: state.lower() for job, state in (line.split() for line in done.stdout.splitlines())}

"""`--processes N`: this same command, once for each process, set up as `accelerate launch` would."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed


def run_on_processes(count: int) -> int:
    """Return the exit code of the first process that fails, or 0. A failure ends the others."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The log level hides DDP's advice against looking for unused parameters, which a missing modality leaves.
    defaults = {"OMP_NUM_THREADS": str(max(1, (os.process_cpu_count() or 1) // count)), "TORCH_CPP_LOG_LEVEL": "ERROR"}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    group = {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "mmbench", *sys.argv[1:]],
            env=defaults | dict(os.environ) | {k: str(v) for k, v in (group | {"RANK": r, "LOCAL_RANK": r}).items()},
        )
        for r in range(count)
    ]
    with ThreadPoolExecutor(count) as pool:
        try:
            codes = (waiting.result() for waiting in as_completed(pool.submit(worker.wait) for worker in workers))
            return next((code for code in codes if code), 0)
        finally:
            for worker in workers:
                worker.terminate()

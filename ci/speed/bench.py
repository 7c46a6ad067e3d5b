"""Where a part finds its data and its peers, and the two ways in which it calls mmbench."""

import json
import shutil
import subprocess
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import Finished, whole_command

MMBENCH = Path(sys.executable).with_name("mmbench")
PEERS = ["mteb[image,video]==2.28.6", "clip-benchmark==1.6.2", "av", "sentencepiece", "protobuf"]
# As in a notebook: the first call pays for the imports, and any later one finds them done and the cache filled.
_NOTEBOOK = """
import json, sys, time
import mmbench
arguments, times = json.loads(sys.argv[1]), []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    rows = mmbench.evaluate(**arguments, force=True)
    times.append(time.perf_counter() - started)
print(json.dumps({"rows": rows, "seconds": times}))
"""


@dataclass(frozen=True)
class Bench:
    data: Path
    model: str
    peers: Path
    without: Sequence[str]  # peers to leave out
    stand_ins: Path
    scratch: Path

    def peer(self, program: str) -> Path:
        # An installation that broke off leaves a venv without mteb.
        if not (self.peers / "bin" / ("python" if "mteb" in self.without else "mteb")).exists():
            subprocess.run([sys.executable, "-m", "venv", self.peers], check=True)
            subprocess.run([self.peers / "bin/pip", "install", "--quiet", *PEERS], check=True)
        return self.peers / "bin" / program

    def forget(self, *sections: str) -> None:
        """Empty the cache, or these sections of it."""
        for section in sections or ("features", "memo", "datasets"):
            shutil.rmtree(self.scratch / f"mmbench-{section}", ignore_errors=True)

    def environment(self, database: str | None = None) -> dict[str, str]:
        """With a new database, unless one is named."""
        path = self.scratch / f"{database or uuid.uuid4().hex}.db"
        return {"MMBENCH_CACHE": str(self.scratch), "MMBENCH_DB": str(path)}

    def cli(self, request: dict[str, Any], database: str | None = None) -> Finished:
        """`request` has the arguments of `mmbench.evaluate`."""
        words = [f"--method={name}" for name in request["method"]]
        words += [f"--set={key}={value}" for key, value in request.get("settings", {}).items()]
        words += [f"--seeds={','.join(map(str, request['seeds']))}"] if "seeds" in request else []
        plain = ("task", "data", "backbone", "limit", "max_steps", "split")
        words += [f"--{key.replace('_', '-')}={request[key]}" for key in plain if key in request]
        return whole_command([MMBENCH, "eval", *words, "--json"], self.environment(database))

    def api(self, request: dict[str, Any], calls: int = 1) -> Finished:
        command = [sys.executable, "-c", _NOTEBOOK, json.dumps(request, default=str), str(calls)]
        return whole_command(command, self.environment())

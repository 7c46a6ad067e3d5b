"""What large annotation files say, remembered: checking their every row takes many times as long as loading that."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmbench.storage.atomic import write_atomically
from mmbench.storage.hashing import digest, file_digests, read_memo
from mmbench.storage.locations import cache_folder

_PACKAGE = Path(__file__).parents[1]


def parsed_once(parse: Callable[..., Any], files: Sequence[Path], *arguments: Any) -> Any:
    """`parse(*files, *arguments)` after a trip through JSON. It must read nothing but those files."""

    def contents() -> str:
        # With the readers' code, so that nothing outlives an upgrade.
        code = sorted([*_PACKAGE.glob("tasks/**/*.py"), _PACKAGE / "media/sources.py"])
        found = file_digests([*files, *code])
        return digest([found[path] for path in (*files, *code)])

    place = digest(parse.__module__, parse.__qualname__, [str(path.absolute()) for path in files], arguments)
    memo = read_memo(memo_path := cache_folder("memo") / f"{place}.json")
    if memo.get("contents") == (before := contents()):
        return memo["parsed"]
    text = json.dumps({"contents": before, "parsed": parse(*files, *arguments)})
    if contents() == before:
        write_atomically(memo_path, text.encode())
    return json.loads(text)["parsed"]

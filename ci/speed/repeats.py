"""Work that should not be done twice: starting up, encoding for a study, and everything that seeds share."""

import statistics
import sys
from collections.abc import Callable
from functools import partial

from measuring import Finished, verdict, whole_command
from speed.bench import MMBENCH, Bench

SEEDS = [0, 1, 2, 3, 4]


def start_up(bench: Bench) -> bool:
    finished = [
        {"method": ["gram"], "task": "demo-retrieval", "settings": {"task.epochs": 1}},
        {"method": ["constant"], "task": "demo-fusion", "settings": {"task.train_items": 50_000}},
    ]
    commands: dict[str, Callable[[], Finished]] = {
        "import torch": partial(whole_command, [sys.executable, "-c", "import torch"]),
        "mteb --help": partial(whole_command, [bench.peer("mteb"), "--help"]),
        **{f"mmbench {word}": partial(whole_command, [MMBENCH, word]) for word in ("--help", "list")},
        **{f"{request['task']} again": partial(bench.cli, request, "finished") for request in finished},
    }
    # They take turns, so that a change in the machine's speed meets them all. The first round only warms up.
    _, *rounds = ({name: run() for name, run in commands.items()} for _ in range(6))
    seconds = {name: statistics.median(each[name].seconds for each in rounds) for name in commands}
    for name in commands:
        print(f"  {name:<34}{seconds[name]:8.2f} s{rounds[-1][name].peak_mb:7,.0f} MB")
    met = []
    for name in list(commands)[2:]:
        beside, wanted = ("import torch", 1) if name.endswith("again") else ("mteb --help", 10)
        ratio = seconds[beside] / seconds[name]
        met.append(verdict(f"{name} is {ratio:.1f}x as fast as {beside} (target {wanted}x)", ratio >= wanted))
    return all(met)


def study(bench: Bench) -> bool:
    """The cold run's time is counted into the study's, since the study finds that run's test features."""
    data = next(path for path in (bench.data / "msrvtt/resplit", bench.data / "msrvtt") if path.exists())
    shared = {
        "task": "msrvtt",
        "data": data,
        "backbone": bench.model,
        "settings": {"task.frames": 2, "task.modalities": "video"},
    }
    steps: dict[str, dict] = {
        "one cold run of zero-shot": {"method": ["zero-shot"]},
        "encoding the training set": {"method": ["gram"], "seeds": [0], "max_steps": 1, "split": "test"},
        "3 methods x 5 seeds": {"method": ["gram", "gram:cosine", "clip"], "seeds": SEEDS},
    }
    times = []
    for name, request in steps.items():
        print(f"  {name:<34}{(done := bench.cli(shared | request))}", flush=True)
        times.append(done.seconds)
    ratio = (times[0] + times[2]) / times[0]
    return verdict(f"the study takes {ratio:.2f} times the cold run (target 1.5)", ratio <= 1.5)


def seeds(bench: Bench) -> bool:
    requests: list[dict] = [{"method": ["gramformer"], "task": "demo-fusion"}]
    if (data := bench.data / "mosi").exists():
        requests += [{"method": [name], "task": "mosi", "data": data} for name in ("gramformer", "late-fusion")]
    met = []
    for request in requests:
        bench.cli(request | {"method": ["constant"]})  # reads the data into the cache
        together = bench.cli(request | {"seeds": SEEDS})
        apart = [bench.cli(request | {"seeds": [seed]}) for seed in SEEDS]
        ratio = (total := sum(each.seconds for each in apart)) / together.seconds
        print(f"  {request['method'][0]} on {request['task']}: {together.seconds:.1f} s together, {total:.1f} s apart")
        equal = all(
            metric["values"] == [each.output[0]["metrics"][name]["values"][0] for each in apart]
            for name, metric in together.output[0]["metrics"].items()
        )
        met += [verdict("every score is equal", equal), verdict(f"{ratio:.2f}x as fast (target 2x)", ratio >= 2)]
    return all(met)

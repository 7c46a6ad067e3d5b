"""Every installed method and task: cold, warm and repeated, by command and from Python."""

import statistics
import sys
from typing import Any

import stand_ins
from measuring import verdict, whole_command
from mmbench import MethodSpec, TaskSpec, registry
from speed.bench import Bench

# Each family's generated task, with its numbers of training and test examples when it is large.
_DEMOS: dict[str, tuple[str, dict[str, Any]]] = {
    "retrieval": ("demo-captions", {"train_items": 2000, "test_items": 1000}),
    "grounding": ("demo-grounding", {"train_items": 400, "test_items": 100}),
    "base-to-novel": ("demo-base-to-novel", {"shots": 16, "test_items": 100}),
    "fusion": ("demo-fusion", {"train_items": 1000, "test_items": 1000, "noise": "off"}),
}
_BASELINES = {"retrieval": "zero-shot", "grounding": "owlvit", "base-to-novel": "zero-shot", "fusion": "late-fusion"}
_WITHOUT_A_MODEL: dict[str, dict[str, Any]] = {
    "retrieval": {"method": ["zero-shot"], "backbone": "tiny", "settings": {"task.frames": 2}},
    "grounding": {"method": ["mean-box"], "backbone": "tiny"},
    "base-to-novel": {"method": ["zero-shot"], "backbone": "tiny"},
    "fusion": {"method": ["constant"], "settings": {"task.noise": "off"}},
}
_DETECTING = ("owlvit", "crop-rank")  # they run a pretrained detector, and so are given fewer pictures
_LIMITS = {"small": 4, "large": 32}


def methods(bench: Bench) -> bool:
    """One seed and one epoch."""
    requests = {}
    for spec in registry.installed().all(MethodSpec):
        task, large = _DEMOS[spec.family]
        for size, options in (("small", registry.installed().task(task).quick or {}), ("large", large)):
            settings = {f"task.{key}": value for key, value in {**options, "epochs": 1}.items()}
            request = {"method": [spec.name], "task": task, "seeds": [0], "settings": settings}
            requests[f"{spec.name}, {task}, {size}"] = request | (
                {"limit": _LIMITS[size] // 2} if spec.name in _DETECTING else {}
            )
    return _timed(bench, requests, ("features", "memo"))


def tasks(bench: Bench) -> bool:
    """With the family's baseline, on the first test items. Fusion's files are small enough to be read whole."""
    requests, absent = dict[str, dict[str, Any]](), []
    for spec in registry.installed().all(TaskSpec):
        if (data := bench.data / spec.name).exists():
            request = {"method": [_BASELINES[spec.family]], "task": spec.name, "data": data, "seeds": [0]}
            sizes = {"whole": {}} if spec.family == "fusion" else {k: {"limit": n} for k, n in _LIMITS.items()}
            requests |= {f"{spec.name}, {size}": request | own for size, own in sizes.items()}
        elif not spec.synthetic:
            absent.append(spec.name)
    print(f"  No data for: {', '.join(absent) or 'none'}")
    return _timed(bench, requests, ())


def sizes(bench: Bench) -> bool:
    """Each task on stand-ins, with next to no model: what is left is mmbench's own work."""
    requests = {}
    for spec in registry.installed().all(TaskSpec):
        for size in () if spec.synthetic else ("small", "published"):
            data = stand_ins.write(spec, bench.stand_ins / size / spec.name, full_size=size == "published")
            requests[f"{spec.name}, {size}"] = {"task": spec.name, "data": data, **_WITHOUT_A_MODEL[spec.family]}
    return _timed(bench, requests, ())


def _timed(bench: Bench, requests: dict[str, dict[str, Any]], forgotten: tuple[str, ...]) -> bool:
    print(f"  {'':<44}{'CLI, cold':>20}{'CLI, warm':>20}{'repeated':>10}{'Python, cold':>14}{'warm':>8}")
    generated, differing, slow = set(), [], []
    floor = statistics.median(whole_command([sys.executable, "-c", "import torch"]).seconds for _ in range(3))
    for name, request in requests.items():
        # Generating a demo's files is not a user's work.
        if forgotten and (key := str([request["task"], request["settings"]])) not in generated:
            generated.add(key)
            bench.cli(request | {"max_steps": 1, "split": "test", "limit": 4})
        bench.forget(*forgotten)
        cold, warm, repeated = bench.cli(request), bench.cli(request, name), bench.cli(request, name)
        bench.forget(*forgotten)
        python = bench.api(request, calls=2).output
        calls = "{:12.1f} s{:6.1f} s".format(*python["seconds"])
        print(f"  {name:<44}{cold}{warm}{repeated.seconds:8.1f} s{calls}", flush=True)
        outputs = cold.output, warm.output, repeated.output, python["rows"]
        if len({str([row["metrics"] for row in rows]) for rows in outputs}) > 1:
            differing.append(name)
        slow += [name] * (repeated.seconds > floor)
    equal = verdict(f"scores are equal in every way of running; they differ for {differing or 'none'}", not differing)
    return verdict(f"repeats beat the {floor:.1f} s of `import torch`, except {slow or 'none'}", not slow) and equal

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import builders
from mmbench import MethodSpec, UsageError, hookimpl
from mmbench.registry import Registry


def offering(*specs):
    return lambda: type("Plugin", (), {"mmbench_methods": hookimpl(lambda self: iter(specs))})()


def test_a_broken_plugin_is_reported_and_the_others_work():
    def misspelt():
        return type("Plugin", (), {"mmbench_method": hookimpl(lambda self: [])})()

    first, taken, elsewhere = (
        MethodSpec(name="m", family=f, target=t) for f, t in (("a", "x:1"), ("a", "x:2"), ("b", "x:3"))
    )
    plugins = {"raises": lambda: 1 / 0, "good": offering(first), "junk": offering("m"), "misspelt": misspelt}
    registry = Registry([*plugins.items(), ("late", offering(taken, elsewhere)), ("empty", SimpleNamespace)])
    assert (registry.method("m", "a"), registry.method("m", "b")) == (first, elsewhere)
    assert [problem.split("'")[1] for problem in registry.problems] == ["raises", "junk", "misspelt", "late"]
    with pytest.raises(UsageError, match="is a a and b method"):
        registry.method("m", "c")


def test_the_manuals_plugin_works_and_changed_code_gets_a_new_entry(manifest, tmp_path):
    page = (Path(__file__).parents[1] / "docs/plugins.md").read_text()
    files = re.findall(r"```python\n# (\S+\.py)\n(.*?)```", page, re.DOTALL)
    assert len(files) == 4
    site = tmp_path / "site"
    (info := site / "mine-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[mmbench]\nmine = mmbench_mine\nextra = mmbench_extra\nbroken = absent_module\n"
    )
    for name, code in files:
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(code)

    def run():
        command = "eval --method mine:cold --task my-clips --backbone bytes --seeds 0 --set task.epochs=2 --json"
        command += " --set task.modalities=subtitle --data"
        result = builders.mmbench_process(*command.split(), manifest.parent, env=os.environ | {"PYTHONPATH": str(site)})
        assert result.returncode == 0 and "Plugin 'broken' is broken" in result.stderr, result.stderr
        return json.loads(result.stdout)[0]

    first = run()
    assert first["options"]["temperature"] == 0.02 and run() == first
    assert (first["task"], first["conditions"]["backbone"]) == ("my-clips", "bytes")
    (site / files[1][0]).write_text(files[1][1] + "\n# edited\n")
    assert run()["entry"] != first["entry"]

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mmbench
import quick
from mmbench import UsageError
from mmbench.leaderboard.store import Store
from mmbench.sweep import local, units, worker
from mmbench.sweep.suite import read_suite

FUSION = "tasks = 'demo-fusion'\n" + "".join(
    f"set.{k} = {json.dumps(v)}\n" for k, v in quick.settings("demo-fusion").items()
)


@pytest.fixture
def suite(tmp_path):
    def write(text):
        (tmp_path / "suite.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return tmp_path / "suite.toml"

    return write


@pytest.fixture
def in_process(monkeypatch, shared_cache):
    """Workers without processes of their own, which would each import torch."""
    monkeypatch.setattr(worker, "_output_to", lambda path: contextlib.nullcontext())
    monkeypatch.setattr(
        local.Workers, "run", lambda self, given: (worker.work_on(each.folder) or each for each in given)
    )


def statuses(rows):
    return {each["label"]: each for each in rows("sweep status")}


def test_workers_share_one_encoding_a_failure_stops_nothing_and_a_second_sweep_does_the_rest(
    suite, manifest, cli, rows
):
    path = suite(f"""
        seeds = [0, 1]
        tasks = "retrieval"
        data = "{manifest.name}"
        backbone = "tiny"
        set = {{ task.epochs = 2, task.frames = 1, method.tuning = "heads" }}
        [[jobs]]
        methods = ["gram", "gram:height"]
        vary.method.weight_decay = [0.01, 1e300]
        [[jobs]]
        methods = "no-such-method"
    """)
    command = "sweep", path, "--data", manifest.parent
    assert "decay=0.01: 0 of 4 runs stored" in cli(*command, "--dry-run", code=1).stdout and not mmbench.results()
    text = cli(*command, "--workers 2", code=1).stdout
    assert all(
        each in text
        for each in ("decay=0.01: 4 of 4 runs", "decay=1e+300: 0 of 4 runs", "NaN scores", "Unknown method")
    )
    jobs = statuses(rows)
    assert sorted(each["state"] for each in jobs.values()) == ["done"] * 3 + ["failed"] * 2
    assert [label for label, each in jobs.items() if "Encoding" in Path(each["log"]).read_text()] == [
        "features of retrieval"
    ]
    settings = {"task.epochs": 2, "task.frames": 1, "method.tuning": "heads"}
    arguments = {"data": manifest, "backbone": "tiny", "seeds": [0, 1], "settings": settings}
    swept, direct = (mmbench.evaluate("gram", "retrieval", **arguments, force=force)[0] for force in (False, True))
    assert quick.values(swept) == quick.values(direct)
    path.write_text(path.read_text().replace(", 1e300", "").partition('[[jobs]]\n        methods = "no')[0])
    assert cli(*command).stdout.count("\n") == 1  # no job ran


def test_a_search_chooses_on_validation_data_and_tests_only_its_choice(suite, cli, in_process, tmp_path):
    text = cli(
        "sweep", suite(f"{FUSION}methods = 'lmf'\nseeds = [0, 1]\nsearch.method.lr = [1e-9, 0.03, 0.003]")
    ).stdout
    *tried, tested = sorted(mmbench.results(), key=lambda row: not row["development"])
    best = max(tried, key=lambda row: row["metrics"]["accuracy"]["mean"])
    assert len(tried) == 3 and all(row["setting"] == {"split": "val"} for row in tried) and not tested["development"]
    assert (
        tested["options"]["lr"] == best["options"]["lr"]
        and f"validation chose method.lr={best['options']['lr']}" in text
    )


def test_a_job_waits_for_the_checkpoint_that_an_earlier_one_trains(suite, cli, in_process):
    path = suite(
        f"{FUSION}methods = 'lmf'\nseeds = [0, 1]\n[[jobs]]\n[[jobs]]\ninit_from = 'demo-fusion'\nset.task.epochs = 1"
    )
    assert "waits for the jobs above" in cli("sweep --dry-run", path).stdout
    cli("sweep", path)
    assert sorted(("init" in row["conditions"], row["seeds"]) for row in mmbench.results()) == [
        (False, [0, 1]),
        (True, [0, 1]),
    ]
    assert cli("sweep", path).stdout.count("2 of 2 runs stored") == 2


def test_a_worker_that_dies_fails_its_job_alone(suite, cli, tmp_path, monkeypatch, shared_cache):
    (info := tmp_path / "site/fatal-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: fatal\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[mmbench]\nfatal = fatal\n")
    (tmp_path / "site/dies.py").write_text("import os\nos._exit(9)\n")
    (tmp_path / "site/fatal.py").write_text(
        "import mmbench\n@mmbench.hookimpl\ndef mmbench_methods():\n"
        "    yield mmbench.MethodSpec(name='fatal', family='fusion', target='dies:Model')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    command = [sys.executable, "-m", "mmbench", "sweep", suite(f"{FUSION}methods = ['fatal', 'constant']")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "ended without a word" in done.stdout and "1 of 2 runs stored" in done.stdout


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for sbatch, which keeps each script, and for squeue, which prints a file."""
    (folder := tmp_path / "bin").mkdir()
    scripts = {
        "sbatch": f'n=$((100 + $(ls {folder} | wc -l))); cp "$1" {folder}/$n.script; echo "Submitted batch job $n"',
        "squeue": f"cat {folder}/queue",
        "srun": "exit 1",
    }
    for name, line in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    (folder / "queue").touch()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


def test_slurm_gets_the_suites_settings_and_only_what_is_missing(
    suite, cli, rows, slurm, in_process, tmp_path, monkeypatch
):
    table = "[slurm]\npartition = 'gpu'\naccount = 'lab'\ngpus = 2\nnodes = 3\ntime = 90\nconcurrency = 2"
    command = "sweep --no-wait", suite(f"{FUSION}methods = 'lmf'\n{table}")
    cli(*command)
    (script,) = slurm.glob("*.script")
    wanted = "partition=gpu account=lab gpus-per-node=2 ntasks-per-node=2 nodes=3 time=90 array=0-2%2 requeue"
    assert all(f"#SBATCH --{each}\n" in script.read_text() for each in wanted.split())
    first, second, third = (Path(each["log"]).parent for each in statuses(rows).values())
    (slurm / "queue").write_text(f"{units.Unit(second).state['slurm']} PENDING\n")
    before = (tmp_path / "results.db").read_bytes()
    worker.work_on(first)
    assert [each["state"] for each in statuses(rows).values()] == ["done", "pending", "interrupted"]
    assert (tmp_path / "results.db").read_bytes() == before
    assert "Submitted 1 jobs; 1 were already" in cli(*command).stderr and len(mmbench.results()[0]["seeds"]) == 1
    monkeypatch.setattr(worker, "core_digest", lambda: "edited")
    worker.work_on(third)
    assert "changed after this job was submitted" in units.Unit(third).state["error"]


def test_a_damaged_result_file_is_set_aside_and_its_run_done_again(suite, cli, in_process, tmp_path):
    (folder := tmp_path / "results.db.sweep/results").mkdir(parents=True)
    (folder / "cut.json").write_text('{"format": "mmbench-res')
    assert "Not stored" in cli("sweep", suite(f"{FUSION}methods = 'constant'")).stderr
    assert len(Store(tmp_path / "results.db").protocols()) == 1 and (folder / "cut.damaged").exists()


def test_each_gpu_gets_one_worker(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert sorted(each["CUDA_VISIBLE_DEVICES"] for each, _ in local.Workers(None)._idle.queue) == ["3", "5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks = 'a'", "jobs.methods"),
        ("tasks = 'a'\nmethods = 'b'\nseed = [1]", "Did you mean 'jobs.seeds'"),
        ("tasks = 'a'\nmethods = 'b'\n[slurm]\ngpu = 1", "Did you mean 'slurm.gpus'"),
        (
            "tasks = 'a'\nmethods = 'b'\n" + "".join(f"vary.method.x{n} = [1, 2]\n" for n in range(40)),
            "more than 10,000",
        ),
    ],
)
def test_a_faulty_suite_is_explained(suite, tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read_suite(suite(text), tmp_path, tmp_path / "unused.db")


def test_fetch_prepares_data_and_creates_no_database(suite, cli, tmp_path):
    assert cli("fetch", suite(f"{FUSION}methods = 'lmf'")).stdout == "Ready: demo-fusion\n"
    assert any((tmp_path / "cache").rglob("*.steps")) and not (tmp_path / "results.db").exists()

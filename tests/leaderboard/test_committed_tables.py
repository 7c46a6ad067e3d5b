import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_check_fails_for_stale_tables_and_for_an_edited_result(tmp_path):
    def build(*flags):
        command = [sys.executable, ROOT / "ci/build_leaderboard.py", "--root", tmp_path, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stderr if done.returncode else None

    (folder := tmp_path / "results").mkdir()
    first, second = (
        Path(shutil.copy(path, tmp_path)) for path in sorted(ROOT.glob("leaderboards/results/msrvtt/*"))[:2]
    )
    first.rename(folder / first.name)
    assert build() is None and build("--check") is None
    added = second.rename(folder / second.name)
    error = build("--check")
    assert "Stale" in error and "retrieval.md" in error and "fusion.md" not in error
    added.write_text(added.read_text().replace('"value":', '"value":1', 1))
    assert "but its examples give" in build("--check")

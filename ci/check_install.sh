#!/usr/bin/env bash
# Installs mmbench from its wheel and from a git URL (the last commit), and runs the demo's job outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${VENV:-$checkout/.venv}/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export MMBENCH_CACHE=$scratch/cache

"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
libraries=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

check() {
    "$python" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --no-deps "$2"
    # The dependencies are borrowed, to spare installing torch again. The editable checkout does not come with them.
    echo "$libraries" >"$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/borrowed.pth"
    "$1/bin/python" -c 'import sys, mmbench, mmbench_gram as g; assert all(m.__file__.startswith(sys.prefix) for m in (mmbench, g))'
    "$1/bin/mmbench" eval --method gram --method gram:cosine --task demo-retrieval --seeds 0 --set task.epochs=6 \
        --db "$1.db" --json >"$1.json"
    "$python" -c 'import json, sys; r = [row["metrics"]["t2v_r1"]["mean"] for row in json.load(open(sys.argv[1]))]
assert len(r) == 2 and min(r) > 10, r  # chance is 0.5' "$1.json"
    "$1/bin/mmbench" eval --method gramformer --method lmf --task demo-fusion --seeds 0 --set task.epochs=1 \
        --set task.train_items=64 --set task.test_items=16 --db "$1.db" >/dev/null
    "$1/bin/mmbench" eval --method gapl --method promptsrc --task demo-base-to-novel --seeds 0 --set task.epochs=1 \
        --limit 16 --db "$1.db" >/dev/null
    "$1/bin/mmbench" eval --method holistic --task demo-captions --seeds 0 --set task.epochs=1 --set task.train_items=20 \
        --set task.test_items=10 --db "$1.db" >/dev/null
    "$1/bin/mmbench" eval --method mach-jepa --task demo-grounding --seeds 0 --set task.epochs=1 --set task.train_items=20 \
        --set task.test_items=4 --db "$1.db" >/dev/null
    echo "The install from $2 trains and scores."
}

check from-wheel dist/mmbench-*.whl
check from-git "git+file://$checkout"

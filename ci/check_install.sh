#!/usr/bin/env bash
# Installs mmbench from its wheel and from a git URL (the last commit), and uses it outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${VENV:-$checkout/.venv}/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export MMBENCH_CACHE=$scratch/cache

"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
libraries=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

install() {
    "$python" -m venv --without-pip "$1"
    "$python" -m pip --python "$1/bin/python" install --quiet --no-deps --no-compile "$2"
    own=$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    (cd "$own" && find mmbench mmbench_* -type f | sort) >"$1.files"
    # The dependencies are borrowed, to spare installing torch again. The editable checkout does not come with them.
    echo "$libraries" >"$own/borrowed.pth"
    "$1/bin/python" -c 'import sys, mmbench, mmbench_gram as g; assert all(m.__file__.startswith(sys.prefix) for m in (mmbench, g))'
    "$1/bin/mmbench" new-plugin mine --family fusion --output "$1.plugin" >/dev/null
}

install from-wheel dist/mmbench-*.whl
install from-git "git+file://$checkout"
# Every file of the packages is installed, and not only their Python.
git -C "$checkout" ls-files mmbench plugins | sed 's,^plugins/,,' | sort | diff - from-git.files
[ -z "$(comm -13 from-wheel.files from-git.files)" ]

from-wheel/bin/mmbench eval --method gram --task demo-retrieval --seeds 0 --set task.epochs=6 --db a.db --json >a.json
"$python" -c 'import json; (row,) = json.load(open("a.json")); assert row["metrics"]["t2v_r1"]["mean"] > 10  # chance is 0.5'
from-git/bin/mmbench site site --db a.db >/dev/null
echo "The installs from the wheel and from git are whole, and train and score."

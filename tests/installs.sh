#!/usr/bin/env bash
# Installs HEAD as a wheel and from its git URL, each in a clean environment outside the checkout, and runs the demo.
# Then it follows each start page with only what that page installs.
# It needs a package index, so `make test` leaves it to `make installs`.
set -euo pipefail
python=${PYTHON:-python3}
# Older pips refuse `name @ URL` when the URL has no host.
url="git+file://localhost$(cd "$(dirname "$0")/.." && pwd)@$(git rev-parse HEAD)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"$python" -m venv wheel
wheel/bin/pip wheel --quiet --no-deps "$url"
wheel/bin/pip install --quiet shoal-*.whl
echo "The base install takes $(du -smc wheel/lib/*/site-packages/* --exclude='pip*' --exclude='setuptools*' --exclude=pkg_resources | tail -1 | cut -f1) MB."
# Without its extra and with nothing cached, the demo must print a line that mends that.
advice=$(XDG_CACHE_HOME=$scratch/cache wheel/bin/shoal demo 2>&1 | grep -o "$scratch/wheel/bin/python.* -m pip install '[^']*'") || true
test -n "$advice"
eval "$advice --quiet"
wheel/bin/shoal demo --objects 100

"$python" -m venv git
git/bin/pip install --quiet "shoal[sandbox] @ $url"
git/bin/kubectl-shoal demo --objects 100

cd - >/dev/null
READER_INSTALLS=1 "$PYTEST" -n 2 --dist loadfile tests/manual

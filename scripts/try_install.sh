#!/usr/bin/env bash
# Install the committed package outside the checkout, from a wheel and from a git URL, and run the main job with each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

python3 -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
for source in dist/*.whl "git+file://$root"; do
  env/bin/pip install --quiet -c "$root/constraints.txt" "$source"
  env/bin/srl-interp ablate pythia-70m --role Agent --data minimal-pairs --limit 100 --layer 3 --no-cache --out out
  env/bin/python -c "from srl_interp.data.loading import BUNDLED; assert BUNDLED.is_file(); print(BUNDLED)"
  env/bin/pip uninstall --quiet --yes srl-interp
done

#!/bin/bash
# Runs install-conda.sh for a spec that leaves something out. Its arguments are the prefixes to strip.
set -euo pipefail
cd "$(dirname "$0")"
# The baked envs are in this folder, even where it is no prefix itself.
mkdir -p /opt/conda
bash install-conda.sh
for prefix; do
    LC_ALL=C.UTF-8 "$prefix/bin/python" -SB strip_conda.py "$prefix"
done

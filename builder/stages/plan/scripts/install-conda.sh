#!/bin/bash
# Creates each prefix named in prefixes.txt from its list of conda packages, then compiles its bytecode.
set -euo pipefail
cd "$(dirname "$0")"
umask 022
export HOME=$PWD LC_ALL=C.UTF-8 SOURCE_DATE_EPOCH=315532800 PYTHONDONTWRITEBYTECODE=1
# Beside the prefixes, so that files are linked and not copied.
export MAMBA_ROOT_PREFIX=/opt/.micromamba

while read -r prefix list; do
    ./micromamba create --yes --quiet --offline --no-rc --no-pyc --prefix "$prefix" --file "$list" < /dev/null
    "$prefix/bin/python" -S finish_conda.py "$prefix"
done < prefixes.txt

rm -rf "$MAMBA_ROOT_PREFIX"
chmod -R u=rwX,go=rX /opt/conda /opt/python

#!/bin/bash
# Builds the sdist $2 with the Python of prefix $1 and the wheels in requires/, into built/.
set -euo pipefail
cd "$(dirname "$0")"
umask 022
export HOME=$PWD LC_ALL=C.UTF-8 SOURCE_DATE_EPOCH=315532800 PYTHONHASHSEED=0
export PATH=$PWD/venv/bin:$1/bin:$PATH PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Debug information would name the build's temporary folders.
export CFLAGS="-O2 -g0 -I$1/include" CXXFLAGS="-O2 -g0 -I$1/include" LDFLAGS="-L$1/lib -Wl,-rpath,$1/lib"

"$1/bin/python" -m venv --without-pip venv
pip() { "$1/bin/python" -m pip --python venv/bin/python "${@:2}"; }
pip "$1" install --quiet --no-deps --no-compile requires/*.whl

# A fixed folder, since its name can reach the compiled code. Both unpackers refuse to leave it.
mkdir source
case $2 in
    *.zip) python -m zipfile --extract "$2" source ;;
    *.bz2 | *.xz) python -m tarfile --filter data --extract "$2" source ;;
    *) tar --extract --no-same-owner --file "$2" --directory source ;;
esac
pip "$1" wheel --no-deps --no-build-isolation --wheel-dir built ./source/*/

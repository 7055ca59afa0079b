#!/bin/bash
# Handles the .deb files in tools/, which are there for one command or build only.
#   install  installs them.
#   check    fails if a program or library that was made since then needs one of their libraries.
#            It looks in the folder that follows, or else everywhere.
#   remove   removes them, for a builder that cannot leave them out of a layer.
set -euo pipefail
cd "$(dirname "$0")/tools"
export DEBIAN_FRONTEND=noninteractive LC_ALL=C

dpkg() { command dpkg --force-unsafe-io --log=/dev/null "$@" > dpkg.log 2>&1 || { cat dpkg.log && false; }; }
installed() { dpkg-query --show --showformat '${Package}\n' | sort -u; }

check() {
    local -A owner
    local package path library status=0
    while read -r package; do
        for path in $(dpkg-query --listfiles "$package" | grep '^/.*/lib[^/ ]*\.so[.0-9]*$' || true); do
            owner[${path##*/}]=$package
        done
    done < added
    find "$1" -xdev -type f -cnewer added \( -perm /111 -o -name '*.so' -o -name '*.so.*' \) -print0 > made || true
    while IFS= read -r -d '' path; do
        for library in $(ldd "$path" 2> /dev/null | sed -En 's,^\s*(\S+) => (/usr)?/lib.*,\1,p'); do
            [ -z "${owner[$library]-}" ] || { echo "${path#"$1"/} needs $library from ${owner[$library]}" && status=1; }
        done
    done < made
    return "$status"
}

case $1 in
    install)
        installed > before
        dpkg --force-depends --unpack ./*.deb
        dpkg --configure --pending
        installed | comm -13 before - > added
        ;;
    check) check "${2-/}" ;;
    remove)
        mapfile -t names < added
        ((${#names[@]} == 0)) || dpkg --purge "${names[@]}"
        rm -rf /var/cache/ldconfig/aux-cache /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/log/alternatives.log
        ;;
esac

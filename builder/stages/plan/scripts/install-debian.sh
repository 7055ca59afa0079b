#!/bin/bash
# Installs the .deb files below this folder, with dpkg alone. Given `add-user`, also adds the user `ray`.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")"
umask 022
export DEBIAN_FRONTEND=noninteractive LC_ALL=C SOURCE_DATE_EPOCH=315532800

dpkg() { command dpkg --force-unsafe-io --log=/dev/null "$@"; }

# The essential packages are unpacked already, but dpkg does not know it, and they need each other.
bootstrap() {
    mkdir -p /var/lib/dpkg /etc/dpkg/dpkg.cfg.d
    touch /var/lib/dpkg/status
    printf '%s\n' 'path-exclude /usr/share/'{doc,info,lintian,locale,man}'/*' \
        'path-include /usr/share/doc/*/copyright' 'path-include /usr/share/man/man[1-8]' \
        > /etc/dpkg/dpkg.cfg.d/slim
    local first rest=()
    for first in base-passwd base-files dpkg libc6 mawk; do
        dpkg --force-depends --install essential/"$first"_*.deb
    done
    for file in essential/*.deb; do
        [[ $file =~ /(base-passwd|base-files|dpkg|libc6|mawk)_ ]] || rest+=("$file")
    done
    dpkg --force-depends --unpack "${rest[@]}"
    dpkg --configure --pending
}

# A package cannot be unpacked until its Pre-Depends are configured, so go round until all are in.
install_packages() {
    local waiting=(*.deb) left present
    while ((${#waiting[@]})); do
        dpkg --abort-after=9999 --no-triggers --unpack "${waiting[@]}" || true
        present=$(dpkg-query --show --showformat '${db:Status-Status} ${Package} \n')
        left=()
        for file in "${waiting[@]}"; do
            [[ $present =~ (unpacked|[^-]installed|awaited|pending)" ${file%%_*} " ]] || left+=("$file")
        done
        if ((${#left[@]} == ${#waiting[@]})); then
            echo "dpkg cannot unpack: ${left[*]}" >&2
            return 1
        fi
        waiting=("${left[@]}")
        ((${#waiting[@]} == 0)) || dpkg --abort-after=9999 --configure --pending || true
    done
    dpkg --configure --pending
}

add_user() {
    # Right after root, so that it names uid 1000 even where a base image has a user of its own there.
    sed -i -e '/^ray:/d' -e '1a ray:x:1000:100:Ray:/home/ray:/bin/bash' /etc/passwd
    [ ! -f /etc/shadow ] || sed -i -e '/^ray:/d' -e '1a ray:*:::::::' /etc/shadow
    # Group 0 may write, for OpenShift's arbitrary user ids.
    install -d -o 1000 -g 0 -m 0775 /home/ray
    echo '. /opt/conda/etc/profile.d/conda.sh' > bashrc
    install -o 1000 -g 0 -m 0664 bashrc /home/ray/.bashrc
}

# No package may start its service.
printf '#!/bin/sh\nexit 101\n' > policy-rc.d
install policy-rc.d /usr/sbin/
[ ! -d essential ] || bootstrap
[ "${1-}" != add-user ] || add_user
install_packages

# What records the time, the machine or a secret of this one build.
rm -rf /var/cache/ldconfig/aux-cache /var/cache/fontconfig/* /var/cache/debconf/*-old /var/lib/dpkg/*-old \
    /var/lib/dbus/machine-id /etc/ssh/ssh_host_* /tmp/*
# dash's install script leaves this link on some storage drivers and not on others.
rm -f /usr/bin/sh.distrib
[ ! -f /etc/machine-id ] || : > /etc/machine-id
find /var/log -type f -delete

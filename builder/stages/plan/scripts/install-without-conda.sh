#!/bin/bash
# Runs install-debian.sh for an image that has no conda, and so keeps the base image's own .bashrc.
set -euo pipefail
cd "$(dirname "$0")"
[ ! -f /home/ray/.bashrc ] || cp -p /home/ray/.bashrc own-bashrc
bash install-debian.sh add-user
rm /home/ray/.bashrc
[ ! -f own-bashrc ] || cp -p own-bashrc /home/ray/.bashrc

#!/bin/sh
# Makes a Debian 13 base image from this machine's own apt mirror, for where no registry can be reached.
# It needs podman and mmdebstrap. Usage: bootstrap-base.sh IMAGE
set -eu
if podman image exists "$1"; then
    exit 0
fi
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
archive=$(mktemp --suffix .tar)
trap 'rm -f "$archive"' EXIT
mmdebstrap --quiet --variant=minbase trixie "$archive" ${mirror:+"$mirror"}
podman import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "$archive" "$1"

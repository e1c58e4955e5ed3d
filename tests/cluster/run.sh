#!/bin/bash
# Usage: run.sh [PYTEST ARGUMENTS]. Runs the manual's scripts on real Slurm and a network file system,
# over the build in RELIGHT_PREFIX or else a fresh one. Needs root, /dev/fuse and Debian 12.
# Nothing is installed: the packages are unpacked into the cache, and only the check sees them in /usr.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh

packages=(iproute2 procps slurmctld slurmd slurm-client munge fuse3
  moosefs-master moosefs-chunkserver moosefs-client)
schemas=kubernetes-validate==1.37.0

unpack() {
  local deb daemon
  mkdir -p "$1"/{debs/partial,usr/{bin,sbin,lib}} && ln -s usr/{bin,sbin,lib} "$1" || return
  debian_apt install -y --download-only --no-install-recommends -o Dir::Cache::Archives="$1/debs" \
    --reinstall "${packages[@]}" || return
  for deb in "$1"/debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$1" || return
  done
  for daemon in slurm{ctld,d,stepd}; do ln -s "$daemon-wlm" "$1/usr/sbin/$daemon" || return; done
  "$python" -m pip install -q --root-user-action=ignore --target "$1/python" "$schemas"
}

[[ $EUID == 0 && -c /dev/fuse ]] || die "the cluster check needs root and /dev/fuse"
grep -qx VERSION_CODENAME=bookworm /etc/os-release || die "the cluster check needs Debian 12"
python=$(tools/setup/python.sh)
root=$cache/cluster-$(echo "$python" "${packages[@]}" $schemas | sha256sum | cut -c1-8)
[[ -e $root/.ready ]] || say "unpacking Slurm and MooseFS"
once "$root" unpack "$root"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ -z ${RELIGHT_PREFIX:-} ]]; then
  tools/dist.sh "$work"
  export RELIGHT_PREFIX=$work/relight
fi

PYTHONPATH=$root/python "$python" -m kubernetes_validate --strict examples/kubernetes/job.yaml

export PATH=$RELIGHT_PREFIX/bin:${python%/*}:/usr/sbin:/usr/bin PYTHONPATH=$PWD/python
# shellcheck disable=SC2016 # The inner shell expands them.
unshare --mount sh -c 'mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr && exec "$@"' "$root" \
  tools/hosts.sh with 3 "$python" -m pytest -v --tb=short \
  --basetemp "$work/tests" tests/cluster "$@"

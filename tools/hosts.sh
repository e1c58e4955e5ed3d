#!/bin/bash
# Several hosts on one kernel, for tests and benchmarks. Needs root and `ip`.
#
#   hosts.sh with COUNT COMMAND...   Runs COMMAND on a host named head, beside node1 to nodeCOUNT.
#
# Each host has its own name, network, process ids, mounts and /dev/shm. They reach each other by
# name over eth0, and nothing else. They share all other files. When COMMAND ends, so does all that
# was started on any of them. COMMAND may call these:
#
#   hosts.sh on NAME COMMAND...      Runs a command there, in the current folder.
#   hosts.sh unplug | plug NAME      Takes it off the network, or puts it back.
#   hosts.sh off NAME                A power cut: no peer hears of it.
#   hosts.sh boot NAME               Starts it again, with nothing running.
set -euo pipefail
self=$(realpath "$0")
state=/run/hosts
subnet=10.81.0
namespaces=(--net --uts --ipc --pid --mount)

# The first process of a host.
set_up() {
  hostname "$1"
  mount -t tmpfs tmpfs /dev/shm
  mount -t sysfs sysfs /sys # For its own network devices, and none of the real cgroups.
  ip link set lo up
}

on() { nsenter --target "$(<"$state/$1")" "${namespaces[@]}" --wdns="$PWD" "${@:2}"; }

boot() {
  local number=${1#node} pipe answer
  exec {pipe}< <(exec setsid unshare "${namespaces[@]}" --fork --mount-proc "$self" _idle "$1" \
    </dev/null 2>&1)
  read -r -u "$pipe" answer
  exec {pipe}<&-
  [[ $answer == ready ]] || { echo "cannot start $1: $answer" >&2 && exit 1; }
  pgrep -P $! >"$state/$1"
  # Peers remember a hardware address, so it stays the same from boot to boot.
  ip link add "$1" master eth0 up type veth peer name eth0 netns "$(<"$state/$1")" \
    address "$(printf 02:00:00:00:00:%02x "$number")"
  on "$1" ip address add "$subnet.$number/24" dev eth0
  on "$1" ip link set eth0 up
}

if [[ ${1:-} != with && ${1:-} != _head && ! -d $state ]]; then set -- help; fi
case $1 in
  with) exec unshare "${namespaces[@]}" --kill-child --mount-proc "$self" _head "${@:2}" ;;
  _head)
    (($$ == 1))
    set_up head
    mount -t tmpfs tmpfs /run
    mkdir "$state"
    printf '%s\n' "127.0.0.1 localhost" "$subnet.254 head" >"$state/names"
    for number in $(seq "$2"); do echo "$subnet.$number node$number"; done >>"$state/names"
    mount --bind "$state/names" /etc/hosts
    # With no name server to wait for, a look-up fails at once.
    [[ ! -e /etc/resolv.conf ]] || mount --bind /dev/null /etc/resolv.conf
    ip link add eth0 address 02:00:00:00:00:fe up type bridge
    ip address add "$subnet.254/24" dev eth0
    for number in $(seq "$2"); do boot "node$number"; done
    "${@:3}" # Not by exec: this shell reaps the orphans.
    exit
    ;;
  _idle)
    (($$ == 1))
    set_up "$2"
    echo ready
    exec >/dev/null 2>&1
    while :; do sleep infinity || :; done
    ;;
  on) on "${@:2}" ;;
  boot) boot "$2" ;;
  unplug) ip link set "$2" nomaster ;;
  plug) ip link set "$2" master eth0 ;;
  off)
    ip link delete "$2"
    first=$(<"$state/$2")
    kill -KILL "$first"
    while [[ -e /proc/$first ]]; do sleep 0.05; done
    ;;
  *) sed -n '2,13s/^# \?//p' "$self" >&2 && exit 64 ;;
esac

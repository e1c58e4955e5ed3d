#!/bin/bash
# Prints a folder that holds Fashion-MNIST, fetching it first if need be.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
source "$(dirname "$0")/common.sh"

# Of the unpacked files: Debian compresses them differently from the publishers.
checksums="5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b t10k-images-idx3-ubyte
0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34 t10k-labels-idx1-ubyte
c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888 train-images-idx3-ubyte
bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9 train-labels-idx1-ubyte"
publishers=https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion

fetch() (
  mkdir -p "$1" && cd "$1" || exit
  if debian_apt download dataset-fashion-mnist; then
    dpkg-deb -x ./*.deb package && mv package/usr/share/datasets/fashion-mnist/* .
    rm -rf package ./*.deb
  fi
  while read -r checksum name; do
    [[ -f $name.gz ]] || curl -fsSL --retry 3 -o "$name.gz" "$publishers/$name.gz" ||
      die "could not download $publishers/$name.gz"
    gzip -d "$name.gz" # Once here, and not again at every restart of the trainer.
    has_checksum "$name" "$checksum" || die "$name does not have the checksum $checksum"
  done <<<"$checksums"
)

once "$cache/fashion-mnist" fetch "$cache/fashion-mnist"
echo "$cache/fashion-mnist"

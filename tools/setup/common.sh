# shellcheck shell=bash
# What the set-up steps share. Everything they install lands in $cache, outside the checkout.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/relight
mkdir -p "$cache"

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }

find_conda() {
  command -v micromamba || command -v mamba || command -v conda || true
}

# once DIR COMMAND...: has COMMAND fill DIR, unless an earlier call finished doing so.
once() {
  local dir=$1
  shift
  [[ -e $dir/.ready ]] && return
  exec 9>"$dir.lock"
  flock 9
  if [[ ! -e $dir/.ready ]]; then
    rm -rf "$dir"
    "$@" >&2 9>&- || die "could not prepare $dir"
    touch "$dir/.ready"
  fi
  exec 9>&-
}

# conda_env NAME PACKAGE...: sets $env to a folder that holds those conda-forge packages.
conda_env() {
  local name=$1
  shift
  env=$cache/$name-$(echo "$*" | sha256sum | cut -c1-8)
  [[ -e $env/.ready ]] || say "installing $*"
  once "$env" "$(find_conda)" create -y -q -p "$env" --override-channels -c conda-forge "$@"
}

has_checksum() { [[ -f $1 && $(sha256sum <"$1" | cut -c1-64) == "$2" ]]; }

# download URL FILE SHA256
download() {
  curl -fsSL --retry 3 -o "$2" "$1" || die "could not download $1"
  has_checksum "$2" "$3" || die "$1 does not have the checksum $3"
}

# debian_apt ARGS...: apt-get over Debian's packages and sources, with lists of its own, so that it
# needs no root and leaves the system's configuration alone. Fails on other distributions.
debian_apt() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg apt=$cache/apt uri
  [[ -f $keyring ]] && command -v apt-get >/dev/null || return 1
  local options=(-qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$apt/lists" -o Dir::Cache="$apt/cache" -o APT::Sandbox::User="$(id -un)")
  if [[ ! -e $apt/.ready ]]; then
    # shellcheck disable=SC2016 # apt expands this one.
    uri=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$') ||
      return 1
    mkdir -p "$apt/lists/partial" "$apt/cache"
    printf "%s [signed-by=$keyring] %s %s main\n" deb "$uri" bookworm deb-src "$uri" bookworm \
      deb-src "$uri" trixie >"$apt/sources.list"
    apt-get "${options[@]}" update || return 1
    touch "$apt/.ready"
  fi
  apt-get "${options[@]}" "$@"
}

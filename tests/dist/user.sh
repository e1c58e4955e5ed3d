# shellcheck shell=bash
# What the cases share: a user's tools, the manual's samples, and the drill.
# shellcheck disable=SC2034,SC2154 # Variables pass between the sourced files.

skipped=77
skip() { echo "$*" >why-skipped && exit $skipped; }

# become_a_user DIR: the machine's own compilers come first. The build's serve where it has none.
become_a_user() {
  local name
  mkdir "$1"
  for name in cc gcc c++ g++ nm objdump; do
    [[ ${CC:-} != *-gcc ]] || ln -s "${CC%gcc}$name" "$1/$name"
  done
  builds_compiler=${CC:-gcc}
  PATH=$cuda/bin:$PATH:$1
  unset CC CXX PYTHONPATH LD_LIBRARY_PATH "${!RELIGHT_@}"
}

# need PROGRAM: from conda-forge, if the machine lacks it.
need() {
  ! command -v "$1" || return 0
  [[ -n $(find_conda) ]] || skip "found no $1"
  conda_env "$1" "$1"
  PATH=$PATH:$env/bin
}

# A virtual environment with no package, of the oldest Python that the wheel supports.
enter_new_venv() {
  local python=python3
  if [[ -n $(find_conda) ]]; then
    conda_env wheel python=3.10 setuptools==80.9.0
    python=$env/bin/python
  fi
  "$python" -m venv venv
  PATH=$PWD/venv/bin:$PATH
}

# sample PAGE TEXT: prints the first block of code in PAGE that holds TEXT.
sample() {
  awk -v text="$2" '
    /^```/ { if (inside && index(block, text)) { printf "%s", block; found = 1; exit }
             inside = !inside; block = ""; next }
    { block = block $0 "\n" }
    END { if (!found) { print FILENAME " has no sample with " text >"/dev/stderr"; exit 1 } }
  ' "$checkout/$1"
}

# follow TEXT [SED_SCRIPT]: runs the commands that docs/install.md gives.
follow() {
  sample docs/install.md "$1" | sed "${2:-}" >commands.sh
  bash -ex commands.sh
}

# survives_a_fault COMMAND...: it resumes in mid-run, and prints what an undisturbed run does.
survives_a_fault() {
  RELIGHT_DIR=undisturbed "$@" >undisturbed.txt
  RELIGHT_DIR=faulted RELIGHT_INJECT=illegal_address@50 RELIGHT_SNAPSHOT_EVERY=10 "$@" >faulted.txt
  "$R/bin/relight" status --json faulted | tee status.json
  grep -E '"restarts": ?1\b' status.json
  grep -E '"resumed_step": ?[1-5]0\b' status.json
  [[ -s faulted.txt ]]
  cmp undisturbed.txt faulted.txt
}

# shellcheck shell=bash
# Finds or installs Bazel, a compiler, CUDA, Open MPI and the sources of the dependencies. Sets
# $bazel (a command) and $bazel_flags. Source common.sh first. With $LIBRARY_ONLY set, it asks for
# no more than the library and the command need: no cuBLAS, cuDNN, NCCL or MPI.
# shellcheck disable=SC2034,SC2154 # Variables pass between the sourced files.

official_bazel() {
  mkdir -p "$1"
  download https://github.com/bazelbuild/bazel/releases/download/7.7.1/bazel-7.7.1-linux-x86_64 \
    "$1/bazel" 115a1b62be95f29e5821d4dddffba1b058905a48019b499919c285e7f708d5e2
  chmod +x "$1/bazel"
}

# Bazel checks each archive's checksum, and downloads upstream's where Debian's is missing.
debian_sources() {
  mkdir -p "$1"
  (cd "$1" && debian_apt source --download-only --tar-only protobuf/bookworm googletest/bookworm \
    abseil/trixie re2/trixie cli11/trixie nlohmann-json3/trixie zlib/trixie) ||
    say "Debian's sources are not available; taking the upstream archives"
}

# Prints the installed toolkit's folder, if it has all that this build needs.
installed_cuda() {
  local root=${CUDA_HOME:-/usr/local/cuda}
  [[ -x $root/bin/nvcc ]] || return 0
  if [[ -z ${LIBRARY_ONLY:-} ]]; then
    [[ -f $root/include/cublas_v2.h ]] || return 0
    [[ -f $root/include/cudnn.h || -f /usr/include/cudnn.h ||
      -f /usr/include/x86_64-linux-gnu/cudnn.h ]] || return 0
  fi
  echo "$root"
}

[[ $(uname -sm) == "Linux x86_64" ]] || die "Relight builds on x86-64 Linux, not on $(uname -sm)"
cuda=$(installed_cuda)
if [[ -n $(find_conda) ]]; then
  conda_env toolchain bazel=7.7.1 openjdk=21 gxx_linux-64=13.4.0 sysroot_linux-64=2.28
  toolchain=$env
  export PATH=$toolchain/bin:$PATH JAVA_HOME=$toolchain/lib/jvm
  export CC=$toolchain/bin/x86_64-conda-linux-gnu-gcc
  # With any other output root, this build of Bazel detects the wrong compiler.
  bazel=("$toolchain/bin/bazel-real" --output_user_root="$toolchain/share/bazel")

  # The library's own kernels come from CUDA 12, so that they load on its drivers too.
  conda_env nvcc12 cuda-version=12.8 cuda-nvcc-impl cuda-cudart-dev
  kernel_cuda=$env
  if [[ -n ${LIBRARY_ONLY:-} ]]; then
    cuda=$kernel_cuda
    mpi=
  else
    if [[ -z $cuda ]]; then
      conda_env cuda cuda-version=12.8 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static \
        libcublas-dev cudnn=9 nccl
      cuda=$env
    fi
    # What is built against 4.1 also runs with 5. The "external" builds are empty.
    conda_env openmpi 'openmpi=4.1.6=h*'
    mpi=$env
  fi
else
  [[ -n $cuda ]] || die "found no CUDA toolkit. It needs cuBLAS and cuDNN, unless LIBRARY_ONLY=1." \
    "Set CUDA_HOME, or install micromamba, mamba or conda and one will be fetched"
  command -v g++ >/dev/null || die "found no g++. Install it, or micromamba, mamba or conda"
  once "$cache/bazel-7.7.1" official_bazel "$cache/bazel-7.7.1"
  bazel=("$cache/bazel-7.7.1/bazel" --output_user_root="$cache/bazel-output")
  kernel_cuda=$cuda
  mpi=${MPI_HOME:-} # If empty, mpicc is looked for on the PATH.
fi
once "$cache/sources-1" debian_sources "$cache/sources-1"

bazel_flags=(
  --repo_env=CUDA_HOME="$cuda"
  --repo_env=KERNEL_CUDA_HOME="$kernel_cuda"
  --repo_env=MPI_HOME="$mpi"
  --repo_env=SOURCE_ARCHIVES="$cache/sources-1"
  --repo_env=BAZEL_LINKLIBS=-l%:libstdc++.a:-lm
  --repo_env=BAZEL_LINKOPTS=-static-libgcc
  --disk_cache="$cache/bazel-disk"
)

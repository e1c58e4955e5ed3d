# shellcheck shell=bash
# The cases of check.sh. $R is the unpacked tarball.
# shellcheck disable=SC2034,SC2154 # Variables pass between the sourced files.

quick_cases=(
  the_library_loads_beside_pytorch_jax_and_protobuf
  the_wheel_works_alone
  the_wheel_is_manylinux_2_28
  the_tarball_works_from_cmake
  the_tarball_works_from_pkg_config_and_nvcc
  the_tarball_works_from_c
  cuda_hpp_has_no_warning_under_cuda_12
  cuda_hpp_has_no_warning_under_cuda_13
  the_header_keeps_the_abi
  the_library_exports_only_the_abi
  the_product_needs_nothing_of_the_build_machine
  the_packages_carry_their_notices
)
slow_cases=(
  cuda_hpp_has_no_warning_with_cuda_12s_libraries
  pip_installs_from_git
  a_bazel_workspace_takes_it_from_git
)

here=$checkout/tests/dist
cuda_trainer=$checkout/tests/include/gpu_counter.cu
readmes_program() { sample README.md 'int main('; }

the_tarball_works_from_cmake() {
  need cmake
  command -v make || { need ninja && export CMAKE_GENERATOR=Ninja; }
  mkdir "any where"
  tar -C "any where" -xzf "$tarball"
  readmes_program >train.cc
  sample docs/install.md find_package >CMakeLists.txt
  R="$PWD/any where/relight" follow 'cmake -B'
  survives_a_fault build/train
}

the_tarball_works_from_pkg_config_and_nvcc() {
  need pkg-config
  cp "$cuda_trainer" train.cu
  follow PKG_CONFIG_PATH
  survives_a_fault ./train
}

the_tarball_works_from_c() {
  cp "$checkout/tests/include/counter.c" train.c
  follow -std=c99
  survives_a_fault ./train runs/train
  [[ $(<faulted.txt) == "sum 4950" ]]
}

the_installed_package_works() {
  cp "$here/train.py" .
  survives_a_fault python train.py
  [[ "relight $(cut -d' ' -f2 faulted.txt)" == "$(relight --version)" ]]
  python -c 'import relight; assert relight.load("faulted")["state"]["total"] == 4950'
  ls venv/bin/relight venv/lib/*/site-packages/relight/{py.typed,_native/lib/librelight_trace.so}
}

the_wheel_works_alone() {
  enter_new_venv
  ln -s "${wheel%/*}" dist
  PIP_NO_INDEX=1 follow 'pip install dist/'
  the_installed_package_works
}

pip_installs_from_git() {
  enter_new_venv
  follow 'pip install git+' "s|URL|file://$checkout@$(git -C "$checkout" rev-parse HEAD)|"
  the_installed_package_works
}

a_bazel_workspace_takes_it_from_git() {
  sample docs/install.md git_repository |
    sed "s|URL|file://$checkout|; s|COMMIT|$(git -C "$checkout" rev-parse HEAD)|" >WORKSPACE
  sample docs/install.md cc_binary >BUILD.bazel
  sample docs/install.md noenable_bzlmod >.bazelrc
  readmes_program >train.cc
  # These only save time: the libraries come from this checkout's cache, and Relight is unoptimized.
  local faster=(--disk_cache="$cache/bazel-disk" --repo_env=SOURCE_ARCHIVES="$cache/sources-1"
    --incompatible_strict_action_env --{,host_}per_file_copt='external/.*@-w'
    --host_cxxopt=-std=c++17 --host_copt=-O0 --host_copt=-U_FORTIFY_SOURCE
    --per_file_copt='external/relight/.*@-O0')
  CUDA_HOME=$cuda CC=$builds_compiler "${bazel[@]}" --batch --output_base="$PWD.base" build \
    "${faster[@]}" //:train
  survives_a_fault bazel-bin/train
}

the_library_loads_beside_pytorch_jax_and_protobuf() {
  python=$("$checkout/tools/setup/python.sh")
  "$python" -m zipfile -e "$wheel" site
  chmod +x site/relight/_native/bin/relight
  PYTHONPATH=site JAX_PLATFORMS=cpu "$python" "$here/beside_frameworks.py"
}

the_wheel_is_manylinux_2_28() {
  [[ -n $(find_conda) ]] || skip "only conda's compiler comes with a glibc that old"
  conda_env wheel python=3.10 setuptools==80.9.0
  local auditwheel=$cache/auditwheel-6.8.2
  once "$auditwheel" "$env/bin/python" -m pip install -q --target "$auditwheel" auditwheel==6.8.2
  PYTHONPATH=$auditwheel "$env/bin/python" -m auditwheel show "$wheel" | tee shown.txt
  [[ $(tr '\n' ' ' <shown.txt) =~ following\ platform\ tag:\ +\"manylinux_2_([0-9]+)_x86_64 ]]
  ((BASH_REMATCH[1] <= 28))
  [[ $wheel == *-manylinux_2_28_x86_64.whl ]]
}

# compiles_without_warning TOOLKIT: under its nvcc, and under a plain compiler with its headers.
compiles_without_warning() {
  local flags=(-std=c++17 -I"$R/include") compiler=g++
  # The machine's own compiler would find its own toolkit's cuBLAS.
  [[ $1 == "$cuda" ]] || compiler=${builds_compiler%gcc}g++
  "$1/bin/nvcc" -ccbin "$compiler" "${flags[@]}" -arch=sm_75 -Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror \
    -c "$cuda_trainer"
  "$compiler" "${flags[@]}" -isystem "$1/targets/x86_64-linux/include" -isystem "$1/include" \
    -Wall -Wextra -Wpedantic -Wshadow -Werror -fsyntax-only -xc++ "$cuda_trainer"
}

under_cuda() {
  local toolkit
  for toolkit in "$cuda" "$kernel_cuda"; do
    [[ $("$toolkit/bin/nvcc" --version) == *"release $1."* ]] || continue
    compiles_without_warning "$toolkit"
    return
  done
  skip "CUDA $1 is not installed"
}
cuda_hpp_has_no_warning_under_cuda_12() { under_cuda 12; }
cuda_hpp_has_no_warning_under_cuda_13() { under_cuda 13; }

# The CUDA 12 that builds the kernels has no cuBLAS, cuDNN or NCCL, which take gigabytes.
cuda_hpp_has_no_warning_with_cuda_12s_libraries() {
  [[ -n $(find_conda) ]] || skip "found no micromamba, mamba or conda"
  conda_env cuda cuda-version=12.8 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static \
    libcublas-dev cudnn=9 nccl
  ls "$env"/targets/x86_64-linux/include/cublas_v2.h "$env"/include/{cudnn,nccl}.h
  CPLUS_INCLUDE_PATH=$env/include compiles_without_warning "$env"
}

keeps_the_abi() { cc -std=c11 -Werror -fsyntax-only -I"$1" "$here/abi.c"; }

the_header_keeps_the_abi() {
  keeps_the_abi "$R/include"
  # Nothing that the header names is left out of abi.c.
  grep -oE '\bRELIGHT_\w+ =' "$R/include/relight/relight.h" | tr -d ' =' | sort >constants.txt
  grep -oE '\bRELIGHT_\w+' "$here/abi.c" | sort | diff constants.txt -
  # And each kind of break is noticed.
  mkdir relight
  for edit in 's/^  int32_t dtype;/  int64_t added;\n&/' 's/uint32_t flags;/float flags;/' \
    's/RELIGHT_F32 = 10/RELIGHT_F32 = 15/' 's/int mid_step)/int64_t mid_step)/'; do
    sed "$edit" "$R/include/relight/relight.h" >relight/relight.h
    if keeps_the_abi .; then exit 1; fi
  done
}

functions_in() { grep -oE '\brelight_[a-z_]+\(' "$1" | tr -d '(' | sort -u; }

the_library_exports_only_the_abi() {
  nm -D --defined-only "$R/lib/librelight.so" | cut -d' ' -f3 | sort >exported.txt
  functions_in "$here/abi.c" | diff exported.txt -
  functions_in "$R/include/relight/relight.h" | diff exported.txt -
}

the_product_needs_nothing_of_the_build_machine() {
  objdump -p "$R"/bin/relight "$R"/lib/librelight{,_trace}.so >needs.txt
  grep 'NEEDED *libc\.so' needs.txt
  if grep -E 'RPATH|RUNPATH' needs.txt; then exit 1; fi
  if grep NEEDED needs.txt | grep -vE 'lib(c|m|dl|rt|pthread)\.so|ld-linux'; then exit 1; fi
  # Only conda's compiler comes with a glibc that old.
  if [[ -n $(find_conda) ]] && grep -E 'GLIBC_2\.(29|[3-9][0-9])' needs.txt; then exit 1; fi
}

the_packages_carry_their_notices() {
  local source file
  grep -oP '\bstrip_prefix = "\K[^"]+' "$checkout/tools/build/deps.bzl" | grep -v googletest >linked.txt
  while read -r source; do grep -F "($source)" "$checkout/NOTICE"; done <linked.txt
  "$("$checkout/tools/setup/python.sh")" -m zipfile -e "$wheel" site
  grep -x 'License-Expression: Apache-2.0' site/*.dist-info/METADATA
  for file in LICENSE NOTICE; do
    cmp "$checkout/$file" "$R/share/doc/relight/$file"
    cmp "$checkout/$file" site/*.dist-info/licenses/$file
  done
}

# shellcheck shell=bash
# The cases of check.sh. $R is the unpacked tarball.
# shellcheck disable=SC2034,SC2154 # Variables pass between the sourced files.

quick_cases=(
  the_library_loads_beside_pytorch_jax_and_protobuf
  the_wheel_works_alone
  the_wheel_is_manylinux_2_28
  the_tarball_works_from_cmake
  cmake_fetches_the_tarball
  a_cmake_trainer_works_once_installed
  the_tarball_works_from_pkg_config_and_nvcc
  the_tarball_works_from_c
  cuda_hpp_has_no_warning_under_cuda_12
  cuda_hpp_has_no_warning_under_cuda_13
  the_header_keeps_the_abi
  the_library_exports_only_the_abi
  the_product_needs_nothing_of_the_build_machine
  the_packages_carry_their_notices
  a_bazel_workspace_keeps_bazels_rule_sets
  a_release_takes_only_the_versions_tag
)
slow_cases=(
  cuda_hpp_has_no_warning_with_cuda_12s_libraries
  the_product_compiles_against_a_current_protobuf
  the_packages_build_without_cudnn
  pip_installs_from_git
  a_bazel_workspace_takes_it_from_git
)

here=$checkout/tests/dist
cuda_trainer=$checkout/tests/include/gpu_counter.cu
readmes_program() { sample README.md 'int main('; }

# The manual's project, which fetches the tarball.
write_cmake_project() {
  need cmake
  command -v make || { need ninja && export CMAKE_GENERATOR=Ninja; }
  readmes_program >train.cc
  sample docs/install.md FetchContent_Declare | sed "s|TARBALL|$tarball|" >CMakeLists.txt
}

the_tarball_works_from_cmake() {
  write_cmake_project
  mkdir "any where"
  tar -C "any where" -xzf "$tarball"
  # A project that was written for an earlier release finds this one too.
  { echo 'find_package(relight 0.1 REQUIRED)' && sample docs/install.md find_package; } >find.cmake
  sed -i '/^FetchContent/d; s/include(FetchContent)/include(find.cmake)/' CMakeLists.txt
  R="$PWD/any where/relight" follow 'cmake -B'
  survives_a_fault build/train
}

cmake_fetches_the_tarball() {
  write_cmake_project
  echo 'add_custom_target(version ALL relight::command --version >version.txt)' >>CMakeLists.txt
  cmake -B "any build" -Werror=dev
  cmake --build "any build"
  "$R/bin/relight" --version | cmp - "any build/version.txt"
  survives_a_fault "any build/train"
}

a_cmake_trainer_works_once_installed() {
  write_cmake_project
  cmake -B build
  cmake --build build
  cmake --install build --prefix "$PWD/installed"
  rm -r build
  mv installed "moved away"
  ls "moved away"/{lib/{librelight_trace.so,python/sitecustomize.py},share/doc/relight/NOTICE}
  # With no other command to be found.
  survives_a_fault env PATH=/nowhere "moved away/bin/train"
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

# The manual's workspace, which takes the commit at HEAD.
write_bazel_workspace() {
  sample docs/install.md git_repository |
    sed "s|URL|file://$checkout|; s|COMMIT|$(git -C "$checkout" rev-parse HEAD)|" >WORKSPACE
  sample docs/install.md cc_binary >BUILD.bazel
  sample docs/install.md noenable_bzlmod >.bazelrc
}

# consumers_query QUERY: asks Bazel in a workspace that takes this checkout, and prints the rules.
consumers_query() {
  write_bazel_workspace
  "${bazel[@]}" --batch --output_base="$PWD.base" query --override_repository=relight="$checkout" \
    --repo_env=SOURCE_ARCHIVES="$cache/sources-1" --output=build "$1"
}

a_bazel_workspace_keeps_bazels_rule_sets() {
  consumers_query 'set(//external:rules_cc //external:rules_python //external:bazel_skylib)' >rules.txt
  [[ $(grep -c '^http_archive(' rules.txt) == 3 ]]
}

a_bazel_workspace_takes_it_from_git() {
  write_bazel_workspace
  # Bazel would download the real ones.
  printf '%s\n' 'load("@relight//tools/build:stand_ins.bzl", "rule_set_stand_ins")' \
    'rule_set_stand_ins()' >>WORKSPACE
  readmes_program >train.cc
  # These only save time: the libraries come from this checkout's cache, and Relight is unoptimized.
  local faster=(--disk_cache="$cache/bazel-disk" --repo_env=SOURCE_ARCHIVES="$cache/sources-1"
    --incompatible_strict_action_env --{,host_}per_file_copt='external/.*@-w'
    --host_cxxopt=-std=c++17 --host_copt=-O0 --host_copt=-U_FORTIFY_SOURCE
    --per_file_copt='external/relight/.*@-O0')
  # From conda, this toolkit has no cuBLAS, cuDNN or NCCL.
  CUDA_HOME=$kernel_cuda CC=$builds_compiler "${bazel[@]}" --batch --output_base="$PWD.base" build \
    "${faster[@]}" //:train
  survives_a_fault bazel-bin/train
}

the_packages_build_without_cudnn() {
  [[ -n $(find_conda) ]] || skip "only conda has a toolkit without cuBLAS and cuDNN"
  git clone -q "$checkout" source
  echo "startup --batch --output_base=$PWD.base" >source/user.bazelrc
  make -C source dist LIBRARY_ONLY=1
  [[ ! -e $PWD.base/external/local_mpi ]]
  ls "$PWD.base"/external/{local,kernel}_cuda/include >headers.txt
  grep -x cuda.h headers.txt
  if grep cublas headers.txt; then exit 1; fi
  R=$PWD/source/dist/relight the_tarball_works_from_c
}

# With Protobuf's own protoc and Abseil, and with CUDA's headers but none of its libraries'.
the_product_compiles_against_a_current_protobuf() {
  [[ -n $(find_conda) ]] || skip "found no micromamba, mamba or conda"
  conda_env protobuf libprotobuf=7.35.1
  local folders=(base checkpoint cli proto recovery runtime) folder
  git -C "$checkout" ls-files "${folders[@]}" >files.txt
  grep '\.proto$' files.txt | xargs "$env/bin/protoc" -I"$checkout" --cpp_out=.

  # This also unpacks the other libraries.
  consumers_query 'set(@relight//tools/build:for_sources @com_googlesource_code_re2//:re2
    @cli11 @nlohmann_json//:json @zlib)' >rules.txt
  local compile=(nice "${builds_compiler%gcc}g++" -std=c++17 -DCLI11_COMPILE -Wall -Wextra -Werror
    -I. -I"$checkout" -I"$checkout/include" -isystem "$env/include"
    -isystem "$kernel_cuda/targets/x86_64-linux/include")
  for folder in com_googlesource_code_re2 cli11/include nlohmann_json/include zlib; do
    compile+=(-isystem "$PWD.base/external/$folder")
  done
  # The headers that a consumer's build precompiles, as <name>.
  grep '^ *headers = ' rules.txt | grep -oE '[a-z][a-z0-9_/.]*[>\\]' | sed 's/.$/>/; s/^/#include </' >common.h
  grep protobuf common.h
  "${compile[@]}" -xc++-header common.h
  sed -n "s|.*\.cc$|$checkout/&|p" files.txt |
    xargs -d '\n' -n 1 -P "$(nproc)" "${compile[@]}" -fsyntax-only -include common.h
}

a_release_takes_only_the_versions_tag() {
  local tag
  tag=v$("$R/bin/relight" --version | cut -d' ' -f2)
  [[ $wheel == */relight-${tag#v}-* ]]
  "$checkout/tools/packaging/check_tag.sh" "$tag"
  if "$checkout/tools/packaging/check_tag.sh" "$tag.1"; then exit 1; fi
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

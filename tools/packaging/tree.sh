# shellcheck shell=bash
# Turns Bazel's outputs into an installed tree. Source common.sh first.
# shellcheck disable=SC2154 # Variables pass between the sourced files.

# What every package holds, by its path in bazel-bin.
product=(bin/relight lib/librelight.so recovery/diagnosis/librelight_trace.so)

labels_of() {
  local file
  for file; do
    if [[ $file =~ ^(bin|lib)/ ]]; then echo "//:$file"; else echo "//${file%/*}:${file##*/}"; fi
  done
}

# Of the build's search path only the CUDA toolkit stays, for the examples that link cuBLAS.
search_path_of() {
  # shellcheck disable=SC2016 # The loader expands it.
  local search='$ORIGIN/../lib' folder
  while read -r folder; do
    [[ ! -e $folder/libcublas.so && ! -e $folder/libcudnn.so ]] || search+=:$folder
  done < <(patchelf --print-rpath "$1" | tr : '\n' | sort -u)
  echo "$search"
}

# copy_python FOLDER DESTINATION
copy_python() { mkdir -p "$2" && tar -C "$1" --exclude __pycache__ -c . | tar -C "$2" -x; }

# install_built BAZEL_BIN ROOT FILE...: into ROOT/bin or ROOT/lib.
install_built() {
  local file copy env PATH=$PATH
  if [[ -n $(find_conda) ]]; then
    conda_env patchelf patchelf=0.17.2
    PATH=$env/bin:$PATH
  fi
  for file in "${@:3}"; do
    copy=$2/bin/${file##*/}
    [[ $file != *.so ]] || copy=$2/lib/${file##*/}
    install -D "$1/$file" "$copy"
    ! command -v strip >/dev/null || strip --strip-unneeded "$copy"
    command -v patchelf >/dev/null || continue
    if [[ " ${product[*]} " == *" $file "* ]]; then
      patchelf --remove-rpath "$copy"
    else
      patchelf --set-rpath "$(search_path_of "$copy")" "$copy"
    fi
  done
}

# Installs what a build needs and is missing. Sourced by tools/dev, which sets
# $root. Leaves the tools on PATH and this toolchain's options in $cmake_flags.
# shellcheck shell=bash disable=SC2034,SC2154

deps=$root/.deps
cmake_flags=()

debian_packages=(
  ccache clang-22 clang-format-22 clang-tidy-22 cmake g++ git libbenchmark-dev
  libclang-rt-22-dev libdlpack-dev libgmock-dev libgtest-dev libmlir-22-dev
  libxxhash-dev libzstd-dev lld-22 llvm-22-dev llvm-22-tools mlir-22-tools ninja-build
  nlohmann-json3-dev python3 python3-dev python3-venv shellcheck zlib1g-dev
)

missing_debian_packages() {
  local package
  for package in "${debian_packages[@]}"; do
    [[ $(dpkg-query -W -f='${Status}' "$package" 2>/dev/null) == *"ok installed" ]] ||
      echo "$package"
  done
}

# Debian's packages if they are there or can be installed, and conda's if not.
choose_toolchain() {
  if [[ -d $deps/conda ]] || ! command -v apt-get >/dev/null; then
    echo conda
  elif [[ $EUID == 0 || -z $(missing_debian_packages) ]] || sudo -v 2>/dev/null; then
    echo debian
  else
    echo conda
  fi
}

provide_debian() {
  local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  mapfile -t missing < <(missing_debian_packages)
  if ((${#missing[@]})); then
    say "installing ${missing[*]}"
    [[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
      die "apt cannot install these; GRADFUSE_TOOLCHAIN=conda works on any Linux"
  fi
  PATH=/usr/lib/llvm-22/bin:$PATH
  cmake_flags+=(-DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
    -DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS=-fuse-ld=lld-22)
}

conda=$(type -P micromamba mamba conda | head -n 1) || true

provide_conda() {
  local prefix=$deps/conda
  if ! cmp -s "$root/environment.yml" "$prefix/environment.yml"; then
    [[ $conda ]] || die "this needs root on Debian 12, or micromamba, mamba or conda on PATH"
    say "creating $prefix from environment.yml"
    rm -rf "$prefix"
    "$conda" env create --yes --quiet --prefix "$prefix" --file "$root/environment.yml"
    cp "$root/environment.yml" "$prefix/"
  fi
  PATH=$prefix/bin:$PATH
  local triple
  triple=$(uname -m)-conda-linux-gnu
  cmake_flags+=(-DCMAKE_C_COMPILER="$triple-gcc" -DCMAKE_CXX_COMPILER="$triple-g++"
    -DCMAKE_PREFIX_PATH="$prefix" -DMLIR_DIR="$prefix/lib/cmake/mlir"
    -DCUDAToolkit_ROOT="$prefix/targets/$(uname -m)-linux")
}

# Installs tools/setup/$1.txt into .deps/$1, unless that is up to date. The
# other arguments, if any, are the command that makes the environment.
provide_python_packages() {
  local list=$root/tools/setup/$1.txt venv=$deps/$1 create=("${@:2}")
  ((${#create[@]})) || create=(python3 -m venv)
  cmp -s "$list" "$venv/installed.txt" && return
  say "installing $(grep -v '^#' "$list" | xargs) into $venv"
  rm -rf "$venv"
  "${create[@]}" "$venv" >/dev/null
  "$venv/bin/pip" install --quiet --disable-pip-version-check \
    --root-user-action=ignore -r "$list"
  cp "$list" "$venv/installed.txt"
}

# Sets $pytorch to a Python that has the packages of tools/setup/pytorch.txt.
# conda-forge's PyTorch is the first choice: pip's brings gigabytes of CUDA.
provide_pytorch() {
  local version create=()
  pytorch=${GRADFUSE_PYTHON:-$deps/pytorch/bin/python}
  [[ -z ${GRADFUSE_PYTHON-} ]] || return 0
  version=$(sed -n 's/^torch==//p' "$root/tools/setup/pytorch.txt")
  [[ -z $conda ]] || create=("$conda" create --yes --quiet --override-channels -c conda-forge
    python=3.13 pip "pytorch-cpu=$version" --prefix)
  provide_python_packages pytorch "${create[@]}"
}

# Prints the folder that holds bin/, include/ and lib/ of NVIDIA's packages.
nvidia_folder() { echo "$deps/$1"/lib/python3*/site-packages/nvidia/cu13; }

provide_cuda() {
  local toolkit
  for toolkit in "${CUDAToolkit_ROOT-}" "${CUDA_HOME-}" "${CUDA_PATH-}" /usr/local/cuda ""; do
    [[ $toolkit && -f $toolkit/include/nvrtc.h && -d $toolkit/include/nvtx3 ]] && break
  done
  if [[ -z $toolkit ]]; then
    provide_python_packages nvrtc
    toolkit=$(nvidia_folder nvrtc)
  fi
  cmake_flags+=(-DCUDAToolkit_ROOT="$toolkit")
  PATH=$PATH:$toolkit/bin
  if ! command -v nvdisasm >/dev/null; then
    provide_python_packages nvdisasm
    PATH=$PATH:$(nvidia_folder nvdisasm)/bin
  fi
}

provide_toolchain() {
  case ${GRADFUSE_TOOLCHAIN:=$(choose_toolchain)} in
    debian)
      provide_debian
      provide_cuda
      ;;
    conda) provide_conda ;;
    *) die "GRADFUSE_TOOLCHAIN is '$GRADFUSE_TOOLCHAIN'; expected debian or conda" ;;
  esac
  cmake_flags+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  # Without these, ccache gives up on every file that has a precompiled header.
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  export CCACHE_BASEDIR=$root
}

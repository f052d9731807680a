#!/usr/bin/env bash
# Builds and runs gradfuse's users outside the checkout.
#
#   check.sh BUILD_FOLDER CHECK... [-- CMAKE FLAG...]
#
#   installed  the C++ example and a runtime-only program, against an installed copy
#   mlir       another MLIR project, against that copy's dialect and passes
#   runtime    the runtime built and installed alone, with no MLIR
#   git        the C++ example, through FetchContent from the committed HEAD
#   wheel      the README's first example from a wheel, with no compiler, and beside Triton
#   pip        that example from the committed HEAD's git URL
#   oldest     the wheel on the oldest PyTorch allowed
#
# GRADFUSE_WHEEL=FILE checks that wheel, and builds none.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath "$1")
shift
checks=()
while (($#)) && [[ $1 != -- ]]; do
  checks+=("$1")
  shift
done
flags=("${@:2}")
[[ -z ${GRADFUSE_WHEEL-} ]] || GRADFUSE_WHEEL=$(realpath "$GRADFUSE_WHEEL")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

prefix=$work/prefix
examples=$prefix/share/gradfuse/examples
simulator=$prefix/lib/gradfuse-sim/libcuda.so.1

fail() {
  echo "$*" >&2
  exit 1
}

# Moved after it is installed, so that a path that was baked in breaks.
install_and_move() {
  cmake --install "$build" --prefix "$work/first" >/dev/null
  mv first "$prefix"
  if grep -rlF -e "$root/" -e "$build/" "$prefix/lib/cmake"; then
    fail "these name the source or build folder"
  fi
}

# build_project SOURCE FOLDER TARGET [CMAKE FLAG...]
build_project() {
  cmake -S "$1" -B "$2" "${flags[@]}" "${@:4}" >/dev/null
  cmake --build "$2" -j "${GRADFUSE_JOBS:-$(nproc)}" --target "$3"
}

# Loads a plan with the runtime under prefix $1, which must not pull in LLVM.
check_runtime_user() {
  rm -rf runtime_user
  build_project "$root/test/packaging/runtime_user" runtime_user all -Dgradfuse_ROOT="$1"
  [[ $(ldd runtime_user/load_plan) != *@(LLVM|MLIR)* ]]
  "$prefix/bin/gradfuse-compile" "$examples/moe.mlir" --grad --wrt=down -o moe.plan
  runtime_user/load_plan moe.plan "$simulator"
}

check_installed() {
  build_project "$examples/cpp" example all -Dgradfuse_ROOT="$prefix" \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
  [[ $(grep -oE -- '-(I|isystem) ?[^ ]+' example/compile_commands.json) != *llvm* ]]
  example/train_moe "$simulator"
  check_runtime_user "$prefix"
  "$prefix/bin/gradfuse-opt" "$examples/moe.mlir" >/dev/null
  "$prefix/bin/gradfuse-run" "$examples/moe.mlir" --device=sim --check --tokens=1
}

check_mlir() {
  build_project "$root/test/packaging/mlir_user" mlir_user all -Dgradfuse_ROOT="$prefix" \
    -DMLIR_DIR="$(sed -n 's/^MLIR_DIR:[A-Z]*=//p' "$build/CMakeCache.txt")"
  [[ $(mlir_user/differentiate "$examples/moe.mlir") == *@moe.backward* ]]
}

check_runtime() {
  build_project "$root" alone all -DGRADFUSE_BUILD_{COMPILER,SIMULATOR,TESTS}=OFF \
    -DCMAKE_BUILD_TYPE=None
  cmake --install alone --prefix "$work/alone-prefix" >/dev/null
  rm -rf alone
  check_runtime_user "$work/alone-prefix"
}

publish_head() {
  git init --quiet --bare --initial-branch=main gradfuse.git
  git -C "$root" push --quiet "$work/gradfuse.git" HEAD:refs/heads/main
}

check_git() {
  publish_head
  build_project "$examples/cpp" fetched train_moe -DGRADFUSE_URL="file://$work/gradfuse.git"
  mv fetched/train_moe .
  rm -rf fetched gradfuse.git
  ./train_moe "$simulator"
}

run_pip() {
  [[ -d venv ]] || python3 -m venv venv
  PIP_COMPILE=0 CMAKE_ARGS="${flags[*]}" CMAKE_BUILD_PARALLEL_LEVEL=${GRADFUSE_JOBS:-$(nproc)} \
    venv/bin/pip --quiet --disable-pip-version-check "$@"
}

# As on a machine with no compiler, and with no kernel cached.
run_python() {
  env -u LD_LIBRARY_PATH -u CC -u CXX PATH="$work/venv/bin" \
    GRADFUSE_CACHE_DIR="$(mktemp -dp "$work")" TRITON_CACHE_DIR="$(mktemp -dp "$work")" python -I "$@"
}

# The installed libraries need only the C and C++ libraries, and show no symbol of LLVM's.
check_stands_alone() {
  local library package=(venv/lib/python*/site-packages/gradfuse)
  for library in "${package[0]}"/{_compiler*,_native*,simulator}.so; do
    readelf -d "$library" >dynamic.txt
    if grep -E 'NEEDED|RPATH|RUNPATH' dynamic.txt |
      grep -vE '\[(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux[^.]*)\.so'; then
      fail "$library needs the above, which the wheel does not hold"
    fi
    if nm -DP --defined-only "$library" | grep -vE '^(PyInit_|cu[A-Z]|gradfuseSim)'; then
      fail "$library exports the above"
    fi
  done
}

# Installs the package from $1, and runs the README's first example.
check_readme_example() {
  awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md" >readme.py
  grep -q 'backward()' readme.py
  run_pip uninstall --yes gradfuse 2>/dev/null
  run_pip install "$1"
  check_stands_alone
  run_python readme.py
}

check_beside_triton() {
  run_python "$root/test/packaging/beside_triton.py" gradfuse
  run_python "$root/test/packaging/beside_triton.py" triton
  GRADFUSE_DEVICE=sim run_python "$root/test/packaging/beside_triton.py" triton
}

# Sets $wheel. The build folder stays, so that the next run compiles only what has changed.
provide_wheel() {
  wheel=${GRADFUSE_WHEEL-}
  [[ -z $wheel ]] || return 0
  [[ -d wheels ]] || SKBUILD_BUILD_DIR=$build-wheel run_pip wheel --no-deps --wheel-dir wheels "$root"
  wheel=$(realpath wheels/*.whl)
}

check_wheel() {
  provide_wheel
  local bytes
  bytes=$(stat -c %s "$wheel")
  echo "${wheel##*/}: $((bytes / 2 ** 20)) MiB"
  ((bytes < 60 * 2 ** 20)) || fail "the wheel must be under 60 MiB"
  check_readme_example "file://$wheel"
  check_beside_triton
}

check_pip() {
  publish_head
  SKBUILD_BUILD_DIR=$work/from-git check_readme_example "git+file://$work/gradfuse.git"
  rm -rf gradfuse.git
}

check_oldest() {
  provide_wheel
  rm -rf venv
  run_pip install "$wheel" "torch==$(grep -oP 'torch>=\K[\d.]+' "$root/pyproject.toml")"
  check_beside_triton
  rm -rf venv
}

for check in "${checks[@]}"; do
  echo "== $check"
  [[ $check == @(wheel|pip|oldest) || -d $prefix ]] || install_and_move
  "check_$check"
done

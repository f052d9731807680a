#!/usr/bin/env bash
# Builds and runs gradfuse's users outside the checkout.
#
#   check.sh BUILD_FOLDER CHECK... [-- CMAKE FLAG...]
#
#   installed  the C++ example and a runtime-only program, against an installed copy
#   mlir       another MLIR project, against that copy's dialect and passes
#   runtime    the runtime built and installed alone, with no MLIR
#   git        the C++ example, through FetchContent from the committed HEAD
#   wheel      the README's Python example, from a wheel and on the oldest PyTorch allowed
#   pip        the same from the committed HEAD's git URL, on the newest PyTorch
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

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Moved after it is installed, so that a path that was baked in breaks.
cmake --install "$build" --prefix "$work/first" >/dev/null
mv first prefix
prefix=$work/prefix
examples=$prefix/share/gradfuse/examples
simulator=$prefix/lib/gradfuse-sim/libcuda.so.1
if grep -rlF -e "$root/" -e "$build/" "$prefix/lib/cmake"; then
  echo "these name the source or build folder" >&2
  exit 1
fi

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

run_readme_example() {
  awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md" >readme.py
  grep -q 'backward()' readme.py
  venv/bin/python -I readme.py
  GRADFUSE_DEVICE=sim venv/bin/python -I readme.py
  rm -rf venv
}

check_wheel() {
  run_pip wheel --no-deps --wheel-dir wheels "$root"
  run_pip install wheels/*.whl "torch==$(grep -oP 'torch>=\K[\d.]+' "$root/pyproject.toml")"
  run_readme_example
}

check_pip() {
  publish_head
  run_pip install "git+file://$work/gradfuse.git"
  rm -rf gradfuse.git
  run_readme_example
}

for check in "${checks[@]}"; do
  echo "== $check"
  "check_$check"
done

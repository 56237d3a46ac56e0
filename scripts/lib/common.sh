# shellcheck shell=bash
# What the scripts share. Sourced, not run.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
deps=$root/.deps
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tiledag
# For the Python package, its tests and the benchmarks; see python_environment.sh.
environment=$cache/bench-env
python=$environment/bin/python
# shellcheck disable=SC2034 # for the scripts that install
requirements=$root/scripts/requirements.txt
# Paths become relative, so that a second build folder, such as a wheel's, finds the first's objects.
export CCACHE_BASEDIR=$root

# An optimised build: in TILEDAG_BUILD_DIR, else in build/, unless that holds another kind.
if [[ -n ${TILEDAG_BUILD_DIR:-} ]]; then
  build=$(realpath -m "$TILEDAG_BUILD_DIR")
elif [[ ! -f $root/build/CMakeCache.txt ]] ||
  grep -qx 'CMAKE_BUILD_TYPE:STRING=Release' "$root/build/CMakeCache.txt"; then
  build=$root/build
else
  build=$root/build-release
fi

heading() { printf '\n== %s\n' "$*"; }

have() { command -v "$1" >/dev/null; }

# A compiler that reads LLVM's headers takes about a gigabyte.
job_count() {
  local cores gigabytes
  cores=$(nproc)
  gigabytes=$(awk '/^MemAvailable/ { print int($2 / 1048576) }' /proc/meminfo)
  echo $((gigabytes < 1 ? 1 : gigabytes < cores ? gigabytes : cores))
}

# Takes options for CMake, and is quiet unless something is wrong.
configure() {
  local options=()
  if [[ ! -f $build/CMakeCache.txt ]]; then
    if have ninja; then options+=(-G Ninja); fi
    if have ccache; then options+=(-D CMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  if [[ -x $python ]]; then
    options+=(-D Python_EXECUTABLE="$python" -D TILEDAG_TEST_PYTHON="$python")
  fi
  cmake --no-warn-unused-cli -S "$root" -B "$build" -D TILEDAG_DEPS_DIR="$deps" "${options[@]}" "$@" >/dev/null
}

build_targets() { cmake --build "$build" --parallel "$(job_count)" --target "$@"; }

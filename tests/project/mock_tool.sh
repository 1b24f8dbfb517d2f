#!/bin/bash
# Stands in for whichever tool it is named after, and logs each call to $CALLS.
set -eu
name=${0##*/}

stand_in() {
  mkdir -p "${1%/*}"
  cp --remove-destination "$0" "$1"
}

if [[ $name == ninja && $3 == -n ]]; then
  for target in "${@:4}"; do [[ -e $2/$target.built ]] || exit 0; done
  echo "ninja: no work to do."
  exit
fi
[[ $name == nv* ]] || echo "$name $*" >>"$CALLS"

case $name in
  *mamba* | conda)
    prefix=$5
    mkdir "$prefix/busy" # fails if two installs overlap
    for tool in cmake ninja ctest python; do stand_in "$prefix/bin/$tool"; done
    if [[ $* == *cuda-nvcc* ]]; then
      stand_in "$prefix/bin/nvcc"
      [[ $* =~ cuda-version\>=([0-9]+) ]] && echo "${BASH_REMATCH[1]}.9" >"$prefix/bin/release"
      mkdir -p "$prefix/include/nvtx3"
      touch "$prefix"/include/{cublasLt,nccl,nvtx3/nvToolsExt}.h
      printf '#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 12\n' >"$prefix/include/cudnn_version.h"
    fi
    cat
    echo "noise from $name"
    rmdir "$prefix/busy"
    [[ -z ${INSTALL_FAILS-} ]]
    ;;
  cmake)
    mkdir -p "build/$2" && touch "build/$2/build.ninja"
    printf '%s\n' "$@" | sed -nE 's/^-D([A-Z_]+)=/\1:STRING=/p' >"build/$2/CMakeCache.txt"
    ;;
  ninja)
    echo "noise from ninja"
    [[ -z ${BUILD_FAILS-} ]]
    for target in "${@:5}"; do touch "$2/$target.built"; done
    stand_in "$2/bin/millrace"
    ;;
  nvcc) echo "Cuda compilation tools, release $(<"${0%/*}/release"), V0" ;;
  nvidia-smi) cat "${0%/*}/cards" ;;
  ctest)
    echo "data: ${MILLRACE_TEST_DATA-}, python: ${MILLRACE_PEERS_PYTHON-}"
    exit "${STATUS-0}"
    ;;
  python) echo "program: ${MILLRACE_PROGRAM-}" ;;
  wheel.sh) echo "$2" ;;
  millrace)
    printf '[%s]' "$PWD" "$@" "$(cat)"
    echo $$ >"$CALLS.pid"
    exit "${STATUS-0}"
    ;;
esac

#!/usr/bin/env bash
# wheel.sh BUILD_FOLDER OUTPUT_FOLDER: packs a finished build for pip, and prints the wheel's path.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/build.sh"

build=$(readlink -f -- "$1")
output=$(readlink -m -- "$2")

# The minor version of the oldest glibc that will do: 2.28, unless a library asks for more.
oldest_glibc() {
  {
    echo 28
    find "$runtime"/{bin,lib} -type f -exec "$(cached "$build" CMAKE_READELF)" --dyn-syms --wide {} + |
      sed -nE 's/.*@GLIBC_2\.([0-9]+).*/\1/p'
  } | sort -n | tail -n 1
}

need_environment wheel scripts/environments/wheel.yml
enter_toolchain
mkdir -p -- "$output"
scratch=$(mktemp -d -- "$build/packing-XXXXXX")
trap 'rm -rf -- "$scratch"' EXIT
runtime=$scratch/runtime

say "packing the wheel"
ALSO_BUILT_IN=nanobind "$root/scripts/standalone.sh" "$build" "$runtime" {other_formats,parquet}{,_dependencies}
rm -r -- "$runtime"/{include,lib/cmake,share/millrace}
find "$runtime/lib/millrace" -type f -exec "$(cached "$build" CMAKE_STRIP)" --strip-unneeded {} +
# These would take the wheel past PyPI's 100 MB. OpenCV's decoders use no linear algebra, and only
# libxml2 uses ICU's tables, for encodings that iconv lacks.
for library in "$runtime"/lib/millrace/lib{openblas*-r*.so,icudata.so.*.*}; do
  "$root/scripts/hollow_library.sh" "$build" "$library"
done
rm -f -- "$runtime"/lib/millrace/lib{gfortran,quadmath}.so*

environment=$(cached "$build" CMAKE_PREFIX_PATH)
settings=(
  "build-dir=$scratch/build" "wheel.tags=cp311-abi3-manylinux_2_$(oldest_glibc)_x86_64"
  "cmake.define.MILLRACE_WHEEL_BUILD=$build" "cmake.define.MILLRACE_WHEEL_RUNTIME=$runtime"
  "cmake.define.MILLRACE_WHEEL_ENVIRONMENT=$environment"
)
for name in CMAKE_{PREFIX_PATH,C_COMPILER,CXX_COMPILER,CXX_COMPILER_LAUNCHER,CXX_FLAGS_RELEASE,LINKER_TYPE} \
  nanobind_DIR; do
  settings+=("cmake.define.$name=$(cached "$build" "$name")")
done
unset "${!SKBUILD_@}" CMAKE_ARGS CMAKE_GENERATOR
CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) TMPDIR=$scratch "$deps/wheel/bin/python" -I -c '
import sys
from scikit_build_core.build import build_wheel
build_wheel(sys.argv[1], dict(setting.split("=", 1) for setting in sys.argv[2:]))
' "$scratch" "${settings[@]}" >"$scratch/log" 2>&1 || {
  cat -- "$scratch/log" >&2
  fail "scikit-build-core could not make the wheel"
}

wheel=$(basename -- "$scratch"/*.whl)
mv -- "$scratch/$wheel" "$output/"
say "packed $(($(stat --format=%s -- "$output/$wheel") / 1000000)) MB"
echo "$output/$wheel"

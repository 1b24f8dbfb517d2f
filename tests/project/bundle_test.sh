#!/usr/bin/env bash
# bundle_test.sh BUILD_FOLDER READELF: packs the build, and uses it as a node with nothing else would.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/checks.sh"

build=$1
readelf=$2
archive=$("$source_folder/scripts/bundle.sh" "$build" "$scratch/dist")
bundle="$scratch/another place"
mkdir "$bundle"
tar --extract --file "$archive" --directory "$bundle" --strip-components=1

c_library='^(linux-vdso|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl))\.so'
nodes_own='^lib(mpi|cuda|cudart|cublas|cublasLt|cudnn.*|nccl|nvrtc.*|nvJitLink|nvidia-.*)\.so'

case_it_is_small_and_holds_no_more_than_it_should() {
  (($(stat --format=%s "$archive") < 50 * 1048576)) || wrong "the archive is too large"
  expect_equal "$(cd "$bundle" && echo bin/*)" "bin/millrace bin/millrace_device_tests"
  local ours=libmillrace.so
  [[ ! -e $build/lib/libmillrace_cuda.so ]] || ours+=" libmillrace_cuda.so"
  [[ ! -e $build/lib/libmillrace_mpi.so ]] || ours+=" libmillrace_mpi.so"
  expect_equal "$(cd "$bundle/lib" && LC_ALL=C && echo libmillrace*)" "$ours"
  for file in "$bundle"/lib/millrace/*; do
    [[ ! ${file##*/} =~ $nodes_own|$c_library ]] || wrong "$file should be the node's own"
    [[ $file != *liblzo* ]] || wrong "$file is under the GPL"
  done
}

case_it_has_its_note_and_licences() {
  [[ -s $bundle/README.txt && -s $bundle/share/licenses/millrace/LICENSE ]] || wrong "missing"
  expect_within "$(<"$bundle/share/licenses/millrace/PACKAGES.txt")" onednn
  while IFS=: read -r package _; do
    [[ -n $(find "$bundle/share/licenses/millrace/$package" -type f) ]] || wrong "no text for $package"
  done <"$bundle/share/licenses/millrace/PACKAGES.txt"
}

case_every_run_path_is_relative() {
  local paths
  for file in "$bundle"/{bin/*,lib/*.so,lib/millrace/*}; do
    paths=$("$readelf" --dynamic "$file" | sed -nE 's/.*\(R(UN)?PATH\).*\[(.*)\]/\2/p')
    [[ -z $paths || :$paths: != *:[!\$]* ]] || wrong "$file has the run path $paths"
  done
}

case_every_library_resolves_within_the_bundle() {
  local name arrow place
  for file in "$bundle"/{bin/*,lib/libmillrace*}; do
    env -i "$(command -v ldd)" "$file" >libraries
    expect_within "$(<libraries)" "libstdc++.so.6 => $bundle/"
    while read -r name arrow place; do
      [[ $place != "$source_folder"/* ]] || wrong "$file loads $place"
      [[ $arrow != "=>" || $place == "$bundle"/* || $name =~ $nodes_own|$c_library ]] ||
        wrong "$file takes $name from outside: $place"
    done <libraries
  done
}

case_it_trains_with_an_empty_environment() {
  env -i MILLRACE_OFFLINE=1 "$bundle/bin/millrace" train mnist --devices cpu:2 --max-steps 5 --out run
  expect_equal "$(wc -l <run/steps.jsonl)" 5
}

case_it_says_that_formats_which_need_opencv_are_left_out() {
  env -i MILLRACE_OFFLINE=1 "$bundle/bin/millrace" train mnist --devices cpu --max-steps 1 --out run
  printf 'GIF89a\1\0\1\0\0\0\0' >dot.gif
  local status=0
  env -i "$bundle/bin/millrace" predict mnist --devices cpu --from run dot.gif 2>errors || status=$?
  expect_equal "$status" 2
  expect_within "$(<errors)" "dot.gif: is a GIF image, which needs Millrace's OpenCV module"
}

case_it_says_that_parquet_is_left_out() {
  expect_failure 2 "reading Parquet needs Millrace's Parquet module" env -i "$bundle/bin/millrace" \
    inspect regression --data "$source_folder/tests/project/wheel_images.parquet"
}

case_the_nodes_library_path_does_not_displace_its_libraries() {
  touch libstdc++.so.6 libtbb.so.12 libmillrace.so
  env -i LD_LIBRARY_PATH="$PWD" "$bundle/bin/millrace" --help
}

case_its_gpu_benchmark_starts() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || return 0
  expect_within "$(CUDA_VISIBLE_DEVICES='' python3 "$bundle/share/millrace/bench/gpu.py")" "no GPU"
}

case_the_device_suite_passes_with_an_empty_environment() {
  env -i "$bundle/bin/millrace_device_tests"
}

run_cases

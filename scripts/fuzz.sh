# `./run fuzz`: builds the targets of tests/fuzz with Clang, and runs them under libFuzzer.

source "${BASH_SOURCE[0]%/*}/build.sh"

# Clang takes the C and C++ libraries of the ordinary build, which the dependencies were made for.
make_fuzzer() {
  local clang=$deps/fuzz/bin/clang target=x86_64-conda-linux-gnu
  enter_toolchain
  PATH+=:$deps/fuzz/bin
  cmake --preset sanitize -B build/fuzz -DMILLRACE_FUZZ=ON --log-level=WARNING \
    "-DCMAKE_PREFIX_PATH=$deps/env" \
    "-DCMAKE_BUILD_RPATH=$deps/env/lib" "-DCMAKE_SYSROOT=$deps/env/$target/sysroot" \
    "-DCMAKE_C_COMPILER=$clang-22" "-DCMAKE_CXX_COMPILER=$clang++-22" \
    -DCMAKE_{C,CXX}_COMPILER_TARGET=$target \
    -DCMAKE_{C,CXX}_COMPILER_EXTERNAL_TOOLCHAIN="$deps/env" \
    -DCMAKE_LINKER_TYPE=LLD -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON || fail "CMake could not configure build/fuzz"
  ninja -C build/fuzz -j "$(job_count)" || fail "the build failed"
}

# fuzz_one NAME SECONDS: goes on from the inputs that earlier runs found.
fuzz_one() {
  local folder=$root/build/fuzz/$1
  mkdir -p -- "$folder/corpus"
  say "fuzzing $1 for $2 s; the log is $folder/log"
  if ! ASAN_SYMBOLIZER_PATH=$deps/fuzz/bin/llvm-symbolizer UBSAN_OPTIONS=print_stacktrace=1 \
    "$root/build/fuzz/bin/fuzzer" "--target=$1" "$folder/corpus" "-artifact_prefix=$folder/" \
    "-max_total_time=$2" -max_len=4096 -timeout=10 -malloc_limit_mb=512 -print_coverage=1 \
    >"$folder/log" 2>&1; then
    grep -vE '^(#[0-9]|(UN)?COVERED_FUNC|  UNCOVERED_PC)' -- "$folder/log" | tail -n 60 >&2
    fail "$1 has a find; to repeat it: build/fuzz/bin/fuzzer --target=$1 FILE"
  fi
  awk -v name="$1" '$2 == "DONE" { print name ": no find in", substr($1, 2), "runs, with", $4, "edges covered" }' \
    "$folder/log"
}

command_fuzz() {
  local file name all=() names=() seconds=300
  for file in "$root"/tests/fuzz/*_target.cpp; do all+=("$(basename -- "$file" _target.cpp)"); done
  while (($#)); do
    if [[ $1 == --seconds ]]; then
      [[ ${2-} =~ ^[1-9][0-9]{0,8}$ ]] || fail_usage "--seconds takes a whole number from 1"
      seconds=$2
      shift
    else
      [[ -f $root/tests/fuzz/$1_target.cpp ]] ||
        fail_usage "no fuzz target is named '$1'; try ${all[*]}"
      names+=("$1")
    fi
    shift
  done
  ((${#names[@]})) || names=("${all[@]}")
  need_environment env environment.yml
  need_environment fuzz scripts/environments/fuzz.yml
  locked "$root/build/fuzz.lock" make_fuzzer
  for name in "${names[@]}"; do fuzz_one "$name" "$seconds"; done
}

# The commands that `run` does not pass to the program.

source "${BASH_SOURCE[0]%/*}/fuzz.sh"

program=$root/build/release/bin/millrace

usage() {
  cat <<'TEXT'
./run ARGS...                  build the program and run `millrace ARGS...`; try `./run train mnist`
./run --help                   the program's own commands
./run build [TARGET...]        build the program, or these targets (`all` has the tests too)
./run test [--full] [--peers]  build everything and test it; other arguments go to ctest
./run lint [--fix] [FILE...]   check formatting, C++, Python and shell code
./run fuzz [NAME] [OPTION]     fuzz the parsers, each for --seconds N (300)
./run bench [NAME] [ARGS...]   time Millrace beside its peers
./run install PREFIX           install the program and the library, with all that they need
./run bundle                   pack an archive for a machine with no network
./run wheel [--local] [DIR]    pack the Python package into dist/; --local is for this machine only
TEXT
}

need_peers() {
  need_environment peers scripts/environments/peers.yml
  export MILLRACE_PEERS_PYTHON=$deps/peers/bin/python
}

need_store() {
  need_environment store scripts/environments/store.yml
}

command_build() {
  if (($#)); then build release "$@"; else build_product; fi
}

# test_preset PRESET CTEST_ARGS...: sets `status` if a test fails.
test_preset() {
  local log=$root/build/$1/Testing/Temporary/LastTest.log
  build "$1" all
  rm -f -- "$log"
  # A test that builds something needs the same tools.
  PATH=$tools:$PATH "$tools/ctest" --test-dir "$root/build/$1" --output-on-failure --no-tests=error \
    --parallel "$(job_count)" "${@:2}" || status=$?
  # CTest hides the output of a program that passed, and with it the cases that it skipped.
  contents "$log" | awk -f "$root/scripts/skipped_cases.awk"
}

command_test() {
  local argument full='' peers='' passed_on=() left_out=() status=0
  for argument; do
    case $argument in
      --full) full=yes ;;
      --peers) peers=yes ;;
      *) passed_on+=("$argument") ;;
    esac
  done
  if [[ -n ${MILLRACE_TEST_DATA-} ]]; then
    MILLRACE_TEST_DATA=$(readlink -m -- "$MILLRACE_TEST_DATA")
    [[ -d $MILLRACE_TEST_DATA ]] ||
      fail_usage "MILLRACE_TEST_DATA names $MILLRACE_TEST_DATA, which is no folder; fix or unset it"
  fi
  need_store
  if [[ -n $peers ]]; then need_peers; else left_out+=(peers); fi
  [[ -n $full ]] || left_out+=(full)
  test_preset release --label-exclude "^($(IFS='|' && echo "${left_out[*]-}"))\$" "${passed_on[@]}"
  if [[ -n $full ]]; then
    test_preset sanitize --label-exclude '^(peers|full)$' --no-tests=ignore "${passed_on[@]}"
  fi
  [[ -n $nvcc ]] || say "CUDA was not tested: that needs CUDA, cuDNN and NCCL, or MILLRACE_CUDA=ON"
  return "$status"
}

command_lint() {
  need_environment lint scripts/environments/lint.yml
  build release build.ninja # for the commands of files that are new
  exec "$deps/lint/bin/python" "$root/scripts/lint.py" --jobs "$(job_count)" "$@"
}

command_bench() {
  local file names=() name
  for file in "$root"/bench/[!_]*.py; do
    if [[ -f $file ]]; then names+=("$(basename -- "$file" .py)"); fi
  done
  ((${#names[@]})) || fail "bench/ holds no benchmark"
  if [[ ${1--} != -* ]]; then
    [[ " ${names[*]} " == *" $1 "* ]] || fail_usage "no benchmark is named '$1'; try ${names[*]}"
    names=("$1")
    shift
  fi
  need_peers
  build_product
  if [[ " ${names[*]} " == *" loader "* ]]; then build release millrace_python; fi
  if [[ " ${names[*]} " == *" shards "* ]]; then
    need_store
    build release with_minio
  fi
  for name in "${names[@]}"; do
    MILLRACE_PROGRAM=$program "$MILLRACE_PEERS_PYTHON" "$root/bench/$name.py" "$@"
  done
}

# Whether a copy for this machine gets the CUDA back end: with a driver, or if it was built before.
keep_built_cuda() {
  if [[ $cuda == AUTO && -e $root/build/release/lib/libmillrace_cuda.so ]]; then cuda=ON; fi
}

command_install() {
  (($# == 1)) || fail_usage "install takes one folder, such as ~/.local"
  { mkdir -p -- "$1" && [[ -w $1 ]]; } || fail_usage "cannot write to $1; name another folder"
  keep_built_cuda
  build_product
  # Apart from PREFIX, whose other files are not ours to strip.
  staged=$(mktemp -d -- "$root/build/installing-XXXXXX")
  trap 'rm -rf -- "$staged"' EXIT
  "$root/scripts/standalone.sh" "$root/build/release" "$staged" {other_formats,parquet}{,_dependencies}
  cp -R --remove-destination -- "$staged"/* "$1/"
  say "installed $1/bin/millrace"
}

command_bundle() {
  (($# == 0)) || fail_usage "bundle takes no arguments"
  # The archive is for a GPU node, whatever this machine has.
  [[ $cuda != OFF ]] || fail_usage "the bundle holds the CUDA back end; unset MILLRACE_CUDA"
  [[ $cuda != AUTO ]] || cuda=ON
  : "${MILLRACE_CUDA_ARCHITECTURES:=$all_architectures}"
  build release millrace_cli millrace_cuda millrace_device_tests
  "$root/scripts/bundle.sh" "$root/build/release" "$root/dist"
}

command_wheel() {
  local targets=(millrace_cli millrace_python) here='' folder
  if [[ ${1-} == --local ]]; then here=yes && shift; fi
  [[ $# -le 1 && ${1-} != -* ]] || fail_usage "wheel takes --local, and then one folder"
  folder=${1:-$root/dist}
  { mkdir -p -- "$folder" && [[ -w $folder ]]; } || fail_usage "cannot write to $folder"
  keep_built_cuda
  if [[ -z $here ]]; then
    # For other machines: every GPU, if that takes no toolkit to be installed.
    if [[ $cuda == AUTO && -n $(find_nvcc) ]]; then cuda=ON; fi
    : "${MILLRACE_CUDA_ARCHITECTURES:=$all_architectures}"
  fi
  if wants_gpu; then targets+=(millrace_cuda); fi
  build release "${targets[@]}"
  "$root/scripts/wheel.sh" "$root/build/release" "$folder"
}

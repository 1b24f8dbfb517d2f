#!/usr/bin/env bash
# wheel_test.sh BUILD_FOLDER WHEEL_FOLDER: the wheel, in clean virtual environments.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/wheel_checks.sh"

build=$1
wheel=$(newest_wheel "$2")
readelf=$(cached "$build" CMAKE_READELF)
environment=$(cached "$build" CMAKE_PREFIX_PATH)

# install_wheel PYTHON NEW_FOLDER
install_wheel() {
  "$1" -m venv "$2"
  "$2/bin/python" -m pip install --quiet "$wheel"
}

venv="$scratch/an environment"
install_wheel "$deps/wheel/bin/python" "$venv"
command=$venv/bin/millrace
package=$venv/lib/python3.11/site-packages/millrace
runtime=$package/_runtime
binaries=("$package"/*.so "$runtime"/{bin/*,lib/*.so,lib/millrace/*})

case_it_works_on_the_oldest_python() { expect_working "$venv"; }

case_it_works_on_a_python_with_the_stable_abi() {
  install_wheel "$environment/bin/python" newer
  expect_working "$PWD/newer"
}

case_it_is_small_and_complete() {
  local file
  (($(stat --format=%s "$wheel") < 100000000)) || wrong "the wheel takes 100 MB or more"
  expect_equal "$(cd "$runtime/lib" && echo libmillrace*)" "$(cd "$build/lib" &&
    printf '%s\n' libmillrace* | grep -xE 'libmillrace(_(cuda|heif|mpi|opencv|parquet))?\.so' | xargs)"
  for file in "$source_folder"/python/millrace/*.{py,pyi,typed}; do cmp "$file" "$package/${file##*/}"; done
  for file in "$runtime"/lib/millrace/*; do
    [[ ! ${file##*/} =~ ^...(mpi|cuda|cublas|cudnn|nccl|nv) ]] || wrong "$file is not ours to pack"
  done
  for file in nanobind onednn libheif libparquet; do
    expect_within "$(<"$runtime/share/licenses/millrace/PACKAGES.txt")" "$file"
  done
}

case_it_asks_no_more_of_the_system_than_its_tag_says() {
  local file needed
  local system='lib(c|m|mvec|dl|rt|pthread|resolv|util|gcc_s)\.so\.[0-9]|ld-linux.*'
  local optional='lib(mpi|cudart|cublasLt|cudnn|nccl)\.so\.[0-9]+'
  expect_within "$wheel" -cp311-abi3-manylinux_2_28_x86_64.whl
  for file in "${binaries[@]}"; do
    for needed in $("$readelf" --dynamic "$file" | sed -nE 's/.*\(NEEDED\).*\[(.*)\]/\1/p'); do
      [[ $needed =~ ^($system|$optional|libmillrace\.so)$ || -f $runtime/lib/millrace/$needed ]] ||
        wrong "$file needs $needed"
    done
    # The libgcc_s of such a system is GCC 8's. What comes from the packed one ends in .mr.
    ! "$readelf" --dyn-syms --wide "$file" | grep -E ' [^ .]+@GCC_([89]|[0-9]{2})\.' ||
      wrong "$file needs a newer libgcc_s"
  done
  ! grep -lF -- "$environment" "${binaries[@]}" || wrong "these name the toolchain's folder"
}

case_it_trains_with_the_oldest_glibc() {
  local glibc=$environment/x86_64-conda-linux-gnu/sysroot/lib64
  cp "$environment/lib/libgcc_s.so.1" .
  bare "$glibc/ld-2.28.so" --library-path "$glibc:$PWD" "$runtime/bin/millrace" \
    train mnist --devices cpu --max-steps 5 --out run
}

# It would fall back to malloc without a word. The allocator gives its version when first called.
case_onetbb_finds_its_allocator() {
  expect_within "$(bare TBB_VERSION=1 "$command" doctor --devices cpu 2>&1)" "TBBmalloc: VERSION"
}

case_the_command_imports_nothing_of_the_package() {
  bare PYTHONPROFILEIMPORTTIME=1 "$command" --help 2>imports
  expect_within "$(<imports)" _millrace_command
  ! grep -E '\| +(numpy|torch|millrace)\b' imports || wrong "it imports these"
}

case_the_command_passes_exit_codes() {
  expect_failure 2 "no such" bare "$command" train 'no such'
  expect_failure 2 "no such" bare "$venv/bin/python" -m millrace train 'no such'
}

case_a_signal_reaches_the_program_which_saves_the_run() {
  local status=0
  env -i --default-signal MILLRACE_OFFLINE=1 "$command" train mnist --devices cpu --epochs 100000 \
    --out run &
  until [[ -s run/steps.jsonl ]]; do
    kill -0 $! || wrong "it ended by itself"
    sleep 0.1
  done
  expect_equal "$(readlink "/proc/$!/exe")" "$runtime/bin/millrace"
  kill -TERM $!
  wait $! || status=$?
  expect_equal "$status" 75
}

case_the_program_inherits_no_ignored_signal() {
  mkdir -p other/millrace/_runtime/bin
  touch other/millrace/__init__.py
  ln -s "$(command -v bash)" other/millrace/_runtime/bin/millrace
  expect_equal "$(env -i --default-signal PYTHONPATH=other "$command" -c trap)" ""
}

case_it_runs_under_mpirun() {
  [[ -e $runtime/lib/libmillrace_mpi.so ]] || return 0
  bare LD_LIBRARY_PATH="$environment/lib" PATH="$environment/bin:/usr/bin:/bin" HOME="$PWD" \
    mpirun --allow-run-as-root --oversubscribe -n 2 \
    "$command" train mnist --devices cpu --max-steps 5 --out run
  expect_equal "$(wc -l <run/steps.jsonl)" 5
}

case_https_trusts_the_systems_authorities_or_the_users() {
  local port
  "$environment/bin/openssl" req -x509 -newkey rsa:2048 -nodes -subj /CN=test \
    -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem
  coproc server { exec "$venv/bin/python" "$source_folder/tests/project/wheel_server.py"; }
  trap 'kill $!' EXIT
  read -r port <&"${server[0]}"
  download() {
    env -i MILLRACE_CACHE=cache "MILLRACE_MIRROR=https://127.0.0.1:$port" "$@" \
      "$command" train mnist --devices cpu --max-steps 1 --out "run-$#" 2>&1 || true
  }
  # With no authorities at all, libcurl would fail before it looked at the certificate.
  expect_within "$(download)" "self-signed certificate"
  expect_within "$(download SSL_CERT_FILE=certificate.pem)" 404
}

run_cases

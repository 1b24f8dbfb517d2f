#!/usr/bin/env bash
# environment_test.sh LIBRARY: environment.yml allows no library that is too old, or under the GPL.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/checks.sh"

library=$1

# expect_floor PACKAGE VERSION
expect_floor() {
  local floor
  floor=$(sed -nE "s/^ *- $1>=([0-9.]+).*/\1/p" "$source_folder/environment.yml")
  expect_equal "$(printf '%s\n' "$floor" "$2" | sort --version-sort | head -n 1)" "$2"
}

case_onednn_has_the_threadpool_that_we_implement() { expect_floor onednn 3.11; }

case_onetbb_keeps_to_cpu_quotas() { expect_floor tbb-devel 2022.3; }

case_libarchive_brings_no_lzo() {
  local linked
  linked=$(ldd "$library")
  expect_within "$linked" libarchive
  [[ $linked != *liblzo* ]] || wrong "$linked"
}

run_cases

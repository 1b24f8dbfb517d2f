#!/usr/bin/env bash
# pip builds from a repository that has no toolchain. The install takes minutes, and 5 GB for a while.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/wheel_checks.sh"

origin=$scratch/origin
venv=$scratch/venv
commit_checkout "$origin"
"$deps/env/bin/python" -m venv "$venv"
# As a user would, whose active environment must not become the build's.
# shellcheck source=/dev/null
source "$venv/bin/activate"

expect_no_build() { [[ ! -e $origin/.deps && ! -e $origin/build ]] || wrong "it began to build"; }

case_asking_for_metadata_builds_nothing() {
  expect_within "$(pip install --dry-run "$origin")" "Would install millrace-0."
  expect_no_build
}

case_an_editable_install_is_refused_before_any_build() {
  expect_failure 1 "there is no editable install" pip install --editable "$origin"
  expect_no_build
}

case_a_failed_set_up_gives_its_reason() {
  MILLRACE_CUDA=yes expect_failure 1 "set AUTO, ON, OFF, 12 or 13" pip install "$origin"
  expect_no_build
}

case_installing_from_a_git_url_outlasts_the_clone() {
  mkdir "for now"
  MILLRACE_CUDA=OFF TMPDIR="$PWD/for now" pip install --no-cache-dir "git+file://$origin"
  rm -r "for now"
  expect_working "$venv"
}

run_cases

#!/usr/bin/env bash
# Tests `run` in a copy whose package manager, build tools and program are mocks.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/checks.sh"

mock=$source_folder/tests/project/mock_tool.sh

set_up() {
  local tool
  checkout="$PWD/my checkout"
  run=$checkout/run
  copy_run "$checkout"
  mkdir bin
  for tool in awk basename bash cat chmod cp curl dirname find flock grep mkdir mv nproc readlink \
    rm rmdir sed sha256sum timeout touch uname wget; do
    if command -v "$tool" >/dev/null; then ln -s "$(command -v "$tool")" bin/; fi
  done
  cp "$mock" bin/micromamba
  unset "${!MILLRACE_@}" MAMBA_EXE CONDA_EXE CUDACXX
  # The address keeps every case off the network.
  export PATH=$PWD/bin CALLS=$PWD/calls CUDA_HOME=$PWD/none MILLRACE_CUDA=OFF \
    MILLRACE_MICROMAMBA_URL=file://$PWD/download
  touch calls
}

calls() { grep -c -- "$1" "$CALLS" || true; }

case_the_program_gets_arguments_folder_input_and_output() {
  expect_equal "$(echo typed | "$run" train 'a b' '' --json)" "[$PWD][train][a b][][--json][typed]"
  expect_equal "$(calls 'ninja .* millrace_cli$')" 1
}

case_the_program_takes_over_the_process() {
  local status=0
  STATUS=75 "$run" train &
  wait $! || status=$?
  expect_equal "$status $(<calls.pid)" "75 $!"
}

case_training_and_testing_in_turns_repeats_nothing() {
  for command in train test train test; do "$run" "$command"; done
  expect_equal "$(calls '^micromamba.*gxx') $(calls '^micromamba.*minio')" "1 1"
  expect_equal "$(calls ^micromamba) $(calls ^cmake) $(calls ^ninja)" "2 1 2"
}

case_a_failed_build_runs_no_stale_program() {
  "$run" build all
  BUILD_FAILS=yes expect_failure 1 "the build failed" "$run" train
  expect_equal "$(calls ^millrace)" 0
}

case_mamba_and_conda_serve_too() {
  mv bin/micromamba bin/mamba
  "$run" build
  mv bin/mamba bin/conda
  echo "  - extra>=1,<2 *build*  # why" >>"$checkout/environment.yml"
  "$run" build
  expect_equal "$(calls '^mamba install.* --channel conda-forge gxx')" 1
  expect_equal "$(calls '^conda install.* extra>=1,<2 \*build\*$')" 1
}

case_an_environment_made_by_hand_is_adopted_and_updated_in_place() {
  mkdir -p "$checkout/.deps/env/conda-meta"
  echo mine >"$checkout/.deps/env/conda-meta/history"
  "$run" build
  echo "  - extra" >>"$checkout/environment.yml"
  "$run" build
  expect_equal "$(calls ^micromamba) $(<"$checkout/.deps/env/conda-meta/history")" "2 mine"
}

case_an_unfinished_install_is_taken_up_again() {
  INSTALL_FAILS=yes expect_failure 1 "could not install" "$run" train
  "$run" train
  expect_equal "$(calls ^micromamba) $(calls ^millrace)" "2 1"
}

case_a_moved_checkout_is_set_up_again() {
  "$run" build
  mv "$checkout" moved
  moved/run build
  expect_equal "$(calls ^micromamba) $(calls ^cmake)" "2 2"
}

case_several_runs_at_once_install_and_build_once() {
  local runs=() id
  for id in 1 2 3 4; do
    "$run" train &
    runs+=($!)
  done
  for id in "${runs[@]}"; do wait "$id"; done
  expect_equal "$(calls ^micromamba) $(calls ^cmake) $(calls ^ninja) $(calls ^millrace)" "1 1 1 4"
}

case_micromamba_is_downloaded_and_checked() {
  local checksum
  rm bin/micromamba
  if [[ ! -e bin/curl ]]; then
    expect_failure 1 "micromamba, mamba or conda" "$run" build
    return
  fi
  expect_failure 1 "cannot download" "$run" build
  cp "$mock" download
  expect_failure 1 "has the SHA-256 checksum" "$run" build
  expect_equal "$(<calls)$(find "$checkout/.deps/micromamba" -type f)" ""

  read -r checksum _ < <(sha256sum download)
  sed -i "s/^micromamba_sha256=.*/micromamba_sha256=$checksum/" "$checkout/scripts/environment.sh"
  "$run" build
  expect_equal "$(calls '^micromamba-.* install')" 1
}

case_cuda_is_installed_where_it_is_wanted_and_missing() {
  MILLRACE_CUDA=ON "$run" train
  MILLRACE_CUDA=ON "$run" train
  expect_equal "$(calls cuda-nvcc) $(calls 'ninja .* millrace_cli millrace_cuda$')" "1 1"
  expect_within "$(<calls)" "-DMILLRACE_NVCC=$checkout/.deps/env/bin/nvcc"
  MILLRACE_CUDA=yes expect_failure 2 "set AUTO, ON, OFF, 12 or 13" "$run" train
}

# install_toolkit RELEASE CUDNN_MINOR
install_toolkit() {
  mkdir -p include/nvtx3
  touch include/{cublasLt,nccl,nvtx3/nvToolsExt}.h
  printf '#define CUDNN_MAJOR 9\n#define CUDNN_MINOR %s\n' "$2" >include/cudnn_version.h
  echo "$1" >bin/release
  cp "$mock" bin/nvcc
}

# plug_in LINE...: each as nvidia-smi prints a card.
plug_in() {
  printf '%s\n' "$@" >bin/cards
  cp "$mock" bin/nvidia-smi
  export MILLRACE_CUDA=AUTO
}

compiled_for() { sed -nE 's/.*_ARCHITECTURES=//p' "$CALLS" | sed -n '$p'; }

case_an_installed_toolkit_is_used() {
  install_toolkit 12.8 8
  MILLRACE_CUDA=AUTO "$run" test
  expect_within "$(<calls)" "-DMILLRACE_NVCC=$PWD/bin/nvcc"
  expect_equal "$(calls cuda-nvcc)" 0
}

case_an_installed_toolkit_that_does_not_suit_is_passed_over() {
  local toolkit
  plug_in "550.54.15, 7.5"
  for toolkit in "13.0 19" "12.5 19" "12.8 2"; do
    # shellcheck disable=SC2086 # two words
    install_toolkit $toolkit
    rm -rf "$checkout"/{.deps,build}
    "$run" train
  done
  expect_equal "$(calls 'cuda-version>=12.8,<13') $(calls "NVCC=$PWD/bin/nvcc")" "3 0"
}

case_the_driver_chooses_the_toolkit() {
  plug_in "470.82.01, 7.5"
  "$run" train
  expect_equal "$(calls cuda-nvcc) $(calls millrace_cuda)" "0 0"
  plug_in "580.65.06, 9.0"
  "$run" train
  expect_equal "$(calls 'cuda-version>=13') $(calls 'cuda-version>=12')" "1 0"
  plug_in "525.60.13, 8.0"
  "$run" train
  # A newer driver serves what is there.
  plug_in "580.65.06, 9.0"
  "$run" train
  expect_equal "$(calls 'cuda-version>=13') $(calls 'cuda-version>=12')" "1 1"
  MILLRACE_CUDA=13 "$run" train
  expect_equal "$(calls 'cuda-version>=13') $(calls 'cuda-version>=12')" "2 1"
}

case_only_the_cards_that_were_met_are_compiled_for() {
  plug_in "550.54.15, 7.5" "550.54.15, 7.5"
  "$run" train
  expect_equal "$(compiled_for)" 75
  plug_in "570.86.10, 12.0" "570.86.10, 8.9"
  "$run" train
  plug_in "550.54.15, 7.5"
  "$run" train
  expect_equal "$(compiled_for) $(calls ^cmake) $(calls 'cmake.*--fresh')" "75;80;120 2 1"
  MILLRACE_CUDA_ARCHITECTURES=86,90 "$run" train
  expect_equal "$(compiled_for)" "86;90"
  MILLRACE_CUDA_ARCHITECTURES=sm_90 expect_failure 2 "write it as 80,90" "$run" train
  rm bin/nvidia-smi
  MILLRACE_CUDA=ON "$run" train
  expect_equal "$(compiled_for)" "75;80;90;100;120"
}

case_test_chooses_labels_presets_and_data() {
  mkdir data
  expect_within "$(MILLRACE_TEST_DATA=data "$run" test -R name)" "data: $PWD/data,"
  expect_within "$(<calls)" '--label-exclude ^(peers|full)$ -R name'
  expect_equal "$(calls pytorch) $(calls sanitize)" "0 0"
  expect_within "$("$run" test --peers)" "python: $checkout/.deps/peers/bin/python"
  expect_within "$(<calls)" '--label-exclude ^(full)$'
  STATUS=8 expect_failure 8 "" "$run" test --full
  expect_equal "$(calls 'ctest.*release.*(peers)') $(calls 'ctest.*build/sanitize')" "1 1"
  MILLRACE_TEST_DATA=missing expect_failure 2 "which is no folder" "$run" test
}

case_bench_runs_one_benchmark_or_all() {
  mkdir -p "$checkout/bench/peers"
  touch "$checkout"/bench/{one,two,_helper,peers/three}.py
  expect_failure 2 "no benchmark is named '_helper'; try one two" "$run" bench _helper
  expect_equal "$("$run" bench two --fast)" "program: $checkout/build/release/bin/millrace"
  "$run" bench --fast
  expect_equal "$(calls 'one.py --fast') $(calls 'two.py --fast') $(calls ^python)" "1 2 3"
}

case_fuzz_refuses_wrong_arguments_before_it_installs() {
  mkdir -p "$checkout/tests/fuzz"
  touch "$checkout"/tests/fuzz/{one,two}_target.cpp
  expect_failure 2 "no fuzz target is named 'three'; try one two" "$run" fuzz three
  expect_failure 2 "--seconds takes a whole number" "$run" fuzz one --seconds 0
  expect_equal "$(calls ^micromamba)" 0
}

case_a_wheel_gets_the_cuda_back_end_that_its_machines_can_use() {
  cp "$mock" "$checkout/scripts/wheel.sh"
  expect_failure 2 "wheel takes --local, and then one folder" "$run" wheel --all
  expect_equal "$(MILLRACE_CUDA=AUTO "$run" wheel)" "$checkout/dist"
  install_toolkit 12.8 8
  expect_equal "$(MILLRACE_CUDA=AUTO "$run" wheel --local 'a b')" "a b"
  expect_equal "$(calls cuda-nvcc) $(calls millrace_cuda)" "0 0"
  MILLRACE_CUDA=AUTO "$run" wheel
  expect_equal "$(calls 'ninja .* millrace_python millrace_cuda$')" 1
  rm -r "$checkout/build"
  plug_in "550.54.15, 7.5"
  "$run" wheel --local
  expect_equal "$(compiled_for)" 75
  "$run" wheel
  expect_equal "$(compiled_for)" "75;80;90;100;120"
}

case_a_quota_limits_the_cores() {
  cores() { OMP_NUM_THREADS=1 bash -c 'source "$0" && usable_cores .' "$checkout/scripts/common.sh"; }
  local all
  all=$(OMP_NUM_THREADS='' nproc)
  expect_equal "$(cores)" "$all"
  mkdir cpu
  echo 100000 >cpu/cpu.cfs_quota_us
  echo 100000 >cpu/cpu.cfs_period_us
  expect_equal "$(cores)" 1
  echo "max 100000" >cpu.max
  expect_equal "$(cores)" "$all"
  echo "50000 100000" >cpu.max
  expect_equal "$(cores)" 1
}

case_a_build_for_one_processor_is_not_bundled() {
  PATH=$PATH:/usr/bin:/bin
  for option in -march=native -mavx2 -march=haswell; do
    echo "  FLAGS = -O2 $option -fPIC" >build.ninja
    expect_failure 1 "uses $option," "$checkout/scripts/standalone.sh" . tree
  done
}

run_cases set_up

#!/usr/bin/env bash
# gpu_benchmark_test.sh PROGRAM MOCKED_BACK_END: bench/gpu.py on the mocks, sound and with planted
# failures.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/checks.sh"

if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
  echo "skipped: it needs Python 3.10 or later"
  exit 4
fi
export MILLRACE_PROGRAM=$1 MILLRACE_CUDA_BACK_END=$2 MILLRACE_DOUBLES_DEVICES=1

bench() { python3 -B "$source_folder/bench/gpu.py" --tiny --out out "$@"; }

# row NAME: the status and the result in the report.
row() { grep -F -- "| $1 | " out/report.md | tail -1; }

case_a_sound_machine_agrees_and_is_timed() {
  expect_within "$(bench time --apps cifar)" "losses agree"
  bench agree check --apps cifar --cases '[collectives]' --resume
  for path in "with graphs" "without graphs" "with own kernels" "with NCCL forced"; do
    expect_within "$(row "cifar $path")" "| ok |"
  done
  expect_within "$(row "cifar resnet18, batch 1 x 4")" "losses agree"
  expect_within "$(row "cifar resnet18, batch 1 x 4, saving")" "one takes"
  expect_within "$(row "airbench from a cold start")" "s in all"
  expect_within "$(<out/report.md)" "These are not GPU figures"
  expect_equal "$(bench agree --apps cifar --resume | grep -c '^ok' || true)" 0
}

case_a_wrong_op_is_named_and_taints_the_rate() {
  export MILLRACE_DOUBLES_FAULTS=wrong:cublasLtMatmul:0:1+
  expect_failure 1 "not ok" bench check agree time --apps mnist \
    --cases 'f32 products keep all their bits,Relu*,*Dropout*'
  expect_within "$(row doctor)" "ops fail: Linear"
  expect_within "$(grep -F 'f32 products keep all their bits | FAILED' out/report.md)" linear_test.cpp
  expect_within "$(grep -m1 ' cases, ' out/report.md)" " ok"
  expect_within "$(row "mnist with graphs")" "the losses differ"
  expect_within "$(row "mnist mlp, batch 1 x 4")" "LOSSES DO NOT AGREE"
  expect_within "$(cat out/logs/*suite*)" "with expansion"
}

case_a_refused_plan_is_named_and_the_other_apps_go_on() {
  export MILLRACE_DOUBLES_FAULTS=error:cudnnBackendExecute:0:1+
  expect_failure 1 "not ok" bench agree time --apps cifar regression
  expect_within "$(row "cifar with graphs")" "has no engine for the convolution"
  expect_within "$(row "regression linear, batch 1 x 4")" "losses agree"
}

case_a_hang_is_named_and_the_rest_goes_on() {
  # The limit only ends what never would: nothing else here waits for it.
  export MILLRACE_DOUBLES_FAULTS=stall:cudaGraphLaunch:0:2
  expect_failure 1 "not ok" bench check time --apps regression --patience 5 \
    --cases 'recorded ops give*,f32 products keep all their bits'
  expect_within "$(<out/report.md)" "what they give directly | HUNG"
  expect_within "$(<out/report.md)" "2 cases, 1 ok, 1 HUNG"
  expect_within "$(row "regression linear, batch 1 x 4")" "| HUNG |"
}

run_cases

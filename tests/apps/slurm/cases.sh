#!/bin/bash
# cluster.sh cases.sh [CASE...]
#
# The real program under a real SLURM. CMake sets the paths.
# shellcheck disable=SC2317,SC2329 # the cases are called by their names
set -u
: "${MILLRACE:?}" "${RANK_PROBE:?}" "${FAULTY_DISK:?}" "${JOB_SCRIPT:?}"
if [[ -z ${MPIRUN:-} ]]; then
  echo "SKIPPED: needs Millrace built with Open MPI"
  exit 4
fi

export MILLRACE_OFFLINE=1 MILLRACE_CACHE=$PWD/cache
export ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0
for _ in {1..40}; do echo "the mill wheel turns by a pond."; done >rhyme.txt
readonly run=(gpt2 -d "$PWD/rhyme.txt" --layers 1 --heads 2 --width 32 --context 16 -b 8 -e 100
  --patience 0 --devices cpu)
readonly two_ranks=(srun --mpi=pmix --ntasks=2)

fail() {
  echo "FAILED: $*"
  tail -n 30 ./*.out
  exit 1
}

# expect STATUS COMMAND...
expect() {
  "${@:2}" >last.out 2>&1
  local status=$?
  ((status == $1)) || fail "status $status, not $1, from ${*:2}"
}

says() {
  grep -qsF -- "$1" "${2:-last.out}"
}

says_once() {
  [[ $(grep -cF -- "$1" last.out) == 1 ]] || fail "not one line has '$1'"
}

wait_until() {
  local deadline=$((SECONDS + 180))
  until "$@"; do
    ((SECONDS < deadline)) || fail "waited in vain for $*"
    sleep 0.1
  done
}

# holding PART COMMAND...: opening a path with that part makes "held", and waits for "go".
holding() {
  rm -f held go
  DISK_HOLD=$1 LD_PRELOAD=$FAULTY_DISK "${@:2}"
}

# submit [OPTIONS OF SBATCH...] SCRIPT [ARGUMENTS...]: prints the job's number.
submit() {
  sbatch --parsable --nodes=1 --gpus-per-node=0 --output=job-%j.out "$@"
}

job_has() {
  scontrol show job "$1" | grep -wF -- "$2"
}

queue_is_empty() {
  [[ -z $(squeue --noheader) ]]
}

has_steps() {
  [[ -f $1/steps.jsonl && $(wc -l <"$1/steps.jsonl") == "$2" ]] || fail "$1 has not $2 steps"
}

# Compares the logs and the weights with those of one unbroken process with two replicas.
equals_one_process() {
  expect 0 "$MILLRACE" train "${run[@]}" --devices cpu:2 --max-steps "$2" --out unbroken
  has_steps "$1" "$2"
  for folder in "$1" unbroken; do
    expect 0 "$MILLRACE" export --from "$folder/checkpoints/step-$2.h5" --to "$folder/hf"
  done
  for file in steps.jsonl log.csv hf/model.safetensors; do
    expect 0 cmp "$1/$file" "unbroken/$file"
  done
}

at_terminal() {
  SHELL=/bin/bash timeout --signal=KILL 180 script --quiet --return --command "${*@Q}" /dev/null
}

# typed COMMAND...: types standard input into the shell that it starts. srun drops what comes early.
typed() {
  rm -f prompted
  {
    wait_until test -e prompted
    cat
  } | PROMPT_COMMAND="touch prompted" at_terminal "$@"
}

case_two_ranks_train_as_one_process() {
  expect 0 "${two_ranks[@]}" "$MILLRACE" train "${run[@]}" --max-steps 20 --out run
  equals_one_process run 20
}

case_a_failure_gives_its_status() {
  expect 2 "${two_ranks[@]}" "$MILLRACE" train "${run[@]}" --data missing.txt
  says_once "millrace: "
  expect 3 "${two_ranks[@]}" "$RANK_PROBE" fails
  says_once "millrace: rank 1 on"

  job=$(submit --ntasks-per-node=2 "$JOB_SCRIPT" "${run[@]}" --lr many)
  wait_until queue_is_empty
  for fact in JobState=FAILED ExitCode=2:0 Restarts=0; do expect 0 job_has "$job" "$fact"; done
}

case_a_preempted_job_is_requeued_and_resumes() {
  job=$(holding step-10.h5 submit --ntasks-per-node=2 "$JOB_SCRIPT" "${run[@]}" --max-steps 200 \
    --save-every 5)
  wait_until test -e held
  submit --partition=high --exclusive --wrap "cp runs/job-$job/summary.json between.json" >last.out
  wait_until says "Saving after" "job-$job.out"
  touch go
  wait_until queue_is_empty
  expect 0 says '"interrupted"' between.json
  expect 0 says "Resuming after" "job-$job.out"
  for fact in JobState=COMPLETED Restarts=1; do expect 0 job_has "$job" "$fact"; done
  equals_one_process "runs/job-$job" 200
}

case_a_cancelled_job_saves_and_stays_cancelled() {
  job=$(holding step-10.h5 submit --ntasks-per-node=2 "$JOB_SCRIPT" "${run[@]}" --save-every 5)
  wait_until test -e held
  scancel "$job"
  wait_until says "Saving after" "job-$job.out"
  touch go
  wait_until queue_is_empty
  expect 0 says '"interrupted"' "runs/job-$job/summary.json"
  for fact in JobState=CANCELLED Restarts=0; do expect 0 job_has "$job" "$fact"; done
}

case_the_script_keeps_the_users_folder() {
  printf '# out = "not this"\r\n[train]\r\nout = "from file" # here\r\n' >named.toml
  echo "seed = 3" >plain.toml
  short=("$JOB_SCRIPT" "${run[@]}" --max-steps 2)
  for words in "--out a" "--out=b" "--config named.toml" "--config=named.toml --out c" \
    "--config plain.toml"; do
    read -ra options <<<"$words"
    job=$(submit "${short[@]}" "${options[@]}")
  done
  wait_until queue_is_empty
  for folder in a b c "from file" "runs/job-$job"; do has_steps "$folder" 2; done
  [[ $(ls runs) == "job-$job" ]] || fail "runs has $(ls runs)"
}

case_each_index_of_an_array_has_its_folder() {
  echo "out = 'shared'" >shared.toml
  for i in 1 2; do echo "out = 'own$i'" >"$i.toml"; done
  for words in "--out seeds --seed %a" "--out=seed-%a" "--config shared.toml" "--config %a.toml"; do
    read -ra options <<<"$words"
    submit --array=1-2 "$JOB_SCRIPT" "${run[@]}" --max-steps 2 "${options[@]}" >last.out
  done
  wait_until queue_is_empty
  for folder in {seeds/,seed-,shared/,own}{1,2}; do has_steps "$folder" 2; done
  expect 0 says "seed = 2" seeds/2/config.toml
}

# The last index has the number of the whole array.
case_a_signal_requeues_one_index_alone() {
  job=$(holding _2/checkpoints/.step-10.h5 submit --array=1-2 "$JOB_SCRIPT" "${run[@]}" \
    --max-steps 100 --save-every 5)
  wait_until test -e held
  scancel --signal=USR1 "${job}_2"
  wait_until says "Saving after" "job-$job.out"
  touch go
  wait_until queue_is_empty
  for i in 1 2; do
    has_steps "runs/job-${job}_$i" 100
    expect 0 job_has "${job}_$i" "Restarts=$((i - 1))"
  done
}

# Each task first writes its process number to a file.
readonly noting=(sh -c "echo \$\$ >task-\$SLURM_PROCID; exec \"\$@\"" sh)

case_a_signal_while_loading_gives_75() {
  for tasks in 0 1 "0 1"; do
    rm -f held
    holding rhyme.txt expect 75 "${two_ranks[@]}" --kill-on-bad-exit=0 "${noting[@]}" \
      "$MILLRACE" train "${run[@]}" --out run &
    wait_until test -e held
    for task in $tasks; do kill -HUP "$(<"task-$task")"; done
    wait $! || exit
    says_once "before training began"
  done
  [[ ! -e run ]] || fail "there is a run folder"
}

has_reached_slurm() {
  [[ -s task-0 ]] && [[ $(ss --tcp --numeric --processes) == *"pid=$(<task-0),"* ]]
}

case_a_signal_while_meeting_gives_75() {
  expect 75 "${two_ranks[@]}" --kill-on-bad-exit=0 "${noting[@]}" \
    sh -c "[ \$SLURM_PROCID = 0 ] || exec sleep 1000; exec \"\$@\"" sh "$MILLRACE" train "${run[@]}" &
  wait_until has_reached_slurm
  kill "$(<task-0)"
  wait $! || exit
  says_once "before training began"
}

case_srun_keeps_its_binding() {
  expect 0 srun --ntasks=1 --cpus-per-task=2 "$RANK_PROBE" cores
  says_once "cores 2"
  expect 0 srun --ntasks=1 --cpus-per-task=2 --cpu-bind=map_cpu:1 "$RANK_PROBE" cores
  says_once "cores 1"
}

case_commands_typed_into_a_step_run_alone() {
  for mpi in none pmix; do
    train="$MILLRACE train ${run[*]} --out $mpi"
    expect 0 typed srun --ntasks=2 --mpi="$mpi" --pty bash --norc -e <<END
$MILLRACE --help >help.txt
version=\$($MILLRACE --version)
graph=\$($MILLRACE graph mnist --devices cpu)
$train --max-steps 2
sh -c '$train --max-steps 4; exit \$?'
srun --overlap --mpi=pmix $train --max-steps 6 --json >ranks.json; exit
END
    has_steps "$mpi" 6
    expect 0 says tokenize help.txt
    expect 0 says "rank 1 cpu:0" ranks.json
  done
}

case_salloc_and_batch_scripts_run_alone() {
  train="$MILLRACE train ${run[*]}"
  expect 0 typed salloc --ntasks=2 <<<"$train --out shell --max-steps 2; exit"
  has_steps shell 2
  # It inherits the variables of the step that submits it.
  expect 0 typed srun --ntasks=2 --pty bash --norc <<END
sbatch --ntasks=2 --wrap '$train --out batch --max-steps 2 && $train --out batch --max-steps 4'
exit
END
  wait_until queue_is_empty
  has_steps batch 4
}

case_tasks_that_cannot_meet_do_not_train() {
  train=("$MILLRACE" train "${run[@]}" --max-steps 2)
  expect 2 srun --ntasks=2 --mpi=none "${train[@]}"
  says "use srun --mpi=pmix" || fail "no cure is named"
  expect 2 at_terminal srun --ntasks=2 --mpi=none --pty "${train[@]}"
  expect 2 at_terminal srun --ntasks=2 --mpi=none --pty sh -c "${train[*]}; exit \$?"
  expect 2 typed srun --ntasks=2 --pty bash --norc <<<"srun --overlap --mpi=none ${train[*]}; exit"
  [[ ! -e runs ]] || fail "a task has trained"
  expect 0 srun --ntasks=2 --mpi=none "$MILLRACE" --version
}

names=("$@")
(($# > 0)) || mapfile -t names < <(compgen -A function case_)
failures=0
for name in "${names[@]}"; do
  echo "$name, after $SECONDS s"
  mkdir "$name"
  (cd "$name" && "$name") || ((++failures))
  scancel --user=root
  wait_until queue_is_empty
done
exit $((failures > 0))

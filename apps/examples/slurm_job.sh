#!/bin/bash
# sbatch slurm_job.sh APP [OPTIONS OF TRAIN...]
#
# Trains on every GPU of the allocation. When the job is pre-empted, or five minutes before its time
# is up, it saves and goes back into the queue; the next start resumes it.
#
# The run folder is that of --out, or of the file of --config, or else runs/job-NUMBER. In a job
# array, %a in any option becomes the index. A folder that all would share gets one for each index:
#
#   sbatch --array=1-4 slurm_job.sh mnist --seed %a --out runs/seeds    # runs/seeds/1 and so on
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

readonly saved_on_signal=75
readonly index=${SLURM_ARRAY_TASK_ID:-}
# A job keeps this name when it is requeued. One element of an array has the array's own number,
# which to squeue and scontrol means all elements.
readonly job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${index:+_$index}

indexed() {
  printf %s "${1//%a/${index:-%a}}"
}

folder_in_config() {
  local key="^([^#=]*[^[:alnum:]_#=-])?out[\"']?\s*=\s*"
  local value="(\"([^\"]*)\"|'([^']*)'|([^\"'#[:space:]]+))"
  tr '\r' '\n' <"$1" | LC_ALL=C sed -En "s/$key$value.*/\3\4\5/p"
}

options=() out='' config='' previous=''
for word in "$@"; do
  options+=("$(indexed "$word")")
  case $previous in
    --out) out=$word ;;
    --config) config=$word ;;
  esac
  case $word in
    --out=*) out=${word#*=} ;;
    --config=*) config=${word#*=} ;;
  esac
  previous=$word
done

folder=$out
if [[ -z $out && -r $(indexed "$config") ]]; then
  folder=$(folder_in_config "$(indexed "$config")")
fi
if [[ -z $folder ]]; then
  options+=(--out "runs/job-$job")
elif ((${SLURM_ARRAY_TASK_COUNT:-1} > 1)) && [[ ${out:-$config$folder} != *%a* ]]; then
  options+=(--out "$folder/$index")
elif [[ -z $out && $folder == *%a* ]]; then
  options+=(--out "$(indexed "$folder")")
fi

# The ranks get SLURM's signals themselves. This shell must outlive them, to see how they ended.
trap : TERM USR1

# SLURM_TASKS_PER_NODE looks like "2(x4)".
cpus=${SLURM_CPUS_PER_TASK:-$((SLURM_CPUS_ON_NODE / ${SLURM_TASKS_PER_NODE%%[!0-9]*}))}
srun --mpi=pmix --kill-on-bad-exit=0 --cpus-per-task="$cpus" \
  "${MILLRACE:-millrace}" train "${options[@]}"
status=$?

if ((status == saved_on_signal)); then
  # scancel signals the ranks too. SLURM itself requeues a pre-empted job that it is already ending.
  if [[ $(squeue --noheader --jobs="$job" --format=%T) == RUNNING ]]; then
    scontrol requeue "$job"
  fi
fi
exit "$status"

#!/bin/bash
# cluster.sh SCRIPT [ARGUMENTS...]
#
# Runs the script in a scratch folder, beside a SLURM cluster of one node with two cores. All of it
# lives in namespaces of its own: it sees only loopback, and ends when the script does. The
# partition "high" pre-empts the default one. Status 4 means that something is missing.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
readonly namespaces=(--net --mount --uts --ipc --pid --fork --kill-child --mount-proc)

skip() {
  echo "SKIPPED: needs $1"
  exit 4
}

if (($$ != 1)); then
  for tool in slurmctld slurmd srun munged ip script unshare; do
    command -v "$tool" >/dev/null ||
      skip "$tool; on Debian, install slurm-wlm munge libpmix-dev iproute2 bsdutils util-linux"
  done
  [[ $(ldconfig -p) == *libpmix.so* ]] || skip "PMIx; on Debian, install libpmix-dev"
  (($(env -u OMP_NUM_THREADS nproc) >= 2)) || skip "two CPUs"
  # SLURM sets each task's groups, which a user namespace of one user forbids.
  unshare "${namespaces[@]}" true || skip "root's right to make namespaces"
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  script=$(realpath "$1")
  self=$(realpath "$0")
  cd "$folder"
  setpriv --pdeathsig KILL unshare "${namespaces[@]}" bash "$self" "$script" "${@:2}" </dev/null
  exit
fi

unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}" "${!SALLOC_@}" "${!PMIX_@}"
hostname localhost
ip link set lo up
# SLURM resolves no address on a host that has only 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/state /run/spool /run/tmp
export SLURM_CONF=/run/slurm.conf TMPDIR=/run/tmp HOME=$PWD

cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
# A requeued job waits until its credential has expired.
AuthInfo=socket=/run/munge.socket,cred_expire=5
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
TmpFS=/run/tmp
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
LaunchParameters=use_interactive_step
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 CoresPerSocket=2
PartitionName=low Nodes=ALL PriorityTier=1 GraceTime=120 Default=YES
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
END

mungekey --create --keyfile /run/munge.key
munged --force --key-file /run/munge.key --socket /run/munge.socket --pid-file /run/munged.pid \
  --seed-file /run/munge.seed --log-file /run/munged.log
slurmctld -D 2>/run/slurmctld.log &
slurmd -D 2>/run/slurmd.log &
until [[ $(sinfo --noheader --partition=low --format=%T) == idle ]]; do
  if ((SECONDS > 120)); then
    tail /run/*.log
    exit 1
  fi
  sleep 0.1
done
bash "$@"

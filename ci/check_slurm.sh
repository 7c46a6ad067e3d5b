#!/usr/bin/env bash
# Runs a sweep on a real Slurm of one node: one job is cancelled and resumed, and one is requeued at its time limit.
# It starts daemons of its own, on loopback, from a scratch folder. As root, after:
#     apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
export PATH=${VENV:-$checkout/.venv}/bin:$PATH
scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
trap 'scancel --me || true; kill $(jobs -p); wait; rm -rf "$scratch"' EXIT
export SLURM_CONF=$scratch/slurm.conf MMBENCH_CACHE=$scratch/cache MMBENCH_DB=$scratch/swept.db OMP_NUM_THREADS=1

cat >slurm.conf <<END
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$scratch/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=small Nodes=localhost Default=YES
END
mungekey --create --keyfile munge.key
munged --foreground --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" 2>munge.log &
sleep 1
slurmctld -D 2>slurmctld.log &
slurmd -D -N localhost 2>slurmd.log &

until_true() {
    for _ in $(seq 300); do
        if eval "$1"; then return; fi
        sleep 1
    done
    echo "Timed out: $1" >&2
    tail -n 20 ./*.log swept.db.sweep/*/log.txt swept.db.sweep/slurm/*.err >&2
    exit 1
}
until_true '[ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]'

suite() { # seeds, epochs
    cat <<END
tasks = "demo-fusion"
methods = "late-fusion"
seeds = $1
save_every = 1
set = { task.epochs = $2, task.select = "last", task.train_items = 500, task.noise = "off" }
[slurm]
partition = "small"
cpus = 1
time = 30
concurrency = 2
END
}
scores() {
    mmbench leaderboard --format json --db "$1" | python -c 'import json, sys
print(sorted((row["entry"], row["metrics"], [run["training"]["loss"] for run in row["runs"]]) for row in json.load(sys.stdin)))'
}

suite '[0, 1]' 40 >cancelled.toml
mmbench sweep cancelled.toml --no-wait
until_true '[ "$(ls swept.db.weights/*.resume 2>/dev/null | wc -l)" = 2 ]'
scancel "$(squeue --noheader --array --format=%i | head -n 1)"
until_true '[ -z "$(squeue --noheader)" ]'
mmbench sweep status | tee status.txt
[ "$(grep -c ' interrupted ' status.txt)" = 1 ]
mmbench sweep cancelled.toml
grep -h "going on from step" swept.db.sweep/*/log.txt

suite '[0]' 250 >requeued.toml
mmbench sweep requeued.toml --no-wait
until_true 'ls swept.db.weights/*.resume >/dev/null 2>&1'
job=$(squeue --noheader --format=%i)
scontrol update "JobId=$job" TimeLimit=1 # a minute after it began
until_true 'grep -q "Requeued job" swept.db.sweep/*/log.txt'
scontrol update "JobId=$job" TimeLimit=30
mmbench sweep requeued.toml
[ "$(cat swept.db.sweep/*/log.txt | grep -c "going on from step")" = 2 ]

mmbench sweep cancelled.toml requeued.toml --local --db plain.db >/dev/null
[ "$(scores swept.db)" = "$(scores plain.db)" ]
echo "The cancelled and the requeued job ended with the results of undisturbed runs."

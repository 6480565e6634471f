#!/usr/bin/env bash
# Try `srl-interp sweep` on a real one-node Slurm that listens on loopback only, and pre-empt a running cell.
# Run it as root on a disposable Debian machine, after `make install`. It installs slurm-wlm if that is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.venv/bin:$PATH"
command -v slurmctld >/dev/null || { apt-get update -qq && apt-get install -y -qq --no-install-recommends slurm-wlm munge; }

work=$(mktemp -d)
chmod 755 "$work"
trap 'kill $(jobs -p) 2>/dev/null' EXIT
export SLURM_CONF="$work/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=trial Nodes=localhost Default=YES State=UP
CONF
mkdir "$work/state" "$work/spool"
mungekey --create --keyfile "$work/munge.key"
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" >"$work/munge.log" 2>&1 &
sleep 1
# The daemons bind to the address of the machine's name, so they run under the name localhost.
unshare --uts sh -c 'hostname localhost; exec slurmctld -D' >"$work/slurmctld.log" 2>&1 &
unshare --uts sh -c 'hostname localhost; exec slurmd -D -N localhost' >"$work/slurmd.log" 2>&1 &
timeout 60 sh -c 'until sinfo --noheader 2>/dev/null | grep -q idle; do sleep 1; done'

python -c "from tests import tiny; tiny.save('gpt2', '$work/model', dropout=0.1)"
cat >"$work/sweep.toml" <<SWEEP
models = ["$work/model"]
verbs = ["finetune", "ablate"]
roles = ["Nobody"]
options = { data = "minimal-pairs", limit = 200, epochs = 30, patience = 30, save_every = 0 }
slurm = { time = 20, cpus_per_task = 1 }
SWEEP
export OMP_NUM_THREADS=1
srl-interp sweep "$work/sweep.toml" --executor slurm --out "$work/slurm" &
sweep=$!
timeout 300 sh -c "until ls $work/slurm/cells/*/run/state.safetensors >/dev/null 2>&1; do sleep 0.2; done"
job=$(squeue --noheader --states=running --format=%i)
scancel --signal=USR2 "$job" # what Slurm sends before it takes a job's node away
timeout 120 sh -c "until squeue --noheader --states=pending --array --format=%i | grep -qx $job; do sleep 1; done"
scontrol update "JobId=$job" StartTime=now
wait "$sweep" || [ $? = 1 ] # the cell with no such role fails, as it should

python - "$work" <<'PYTHON'
import sys

import srl_interp as si

work = sys.argv[1]
cells = si.load_result(f"{work}/slurm").to_frame()
whole = si.finetune(f"{work}/model", data="minimal-pairs", limit=200, epochs=30, patience=30, out=f"{work}/whole")
assert list(cells["status"]) == ["done", "failed"], cells
assert cells["log_prob"][0] == whole.metrics["log_prob"]
print("The pre-empted cell resumed, and equals an unbroken run. The failed cell stopped nothing.")
PYTHON

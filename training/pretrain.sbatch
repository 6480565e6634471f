#!/usr/bin/env bash
# Pre-training on one GPU or many nodes: sbatch --nodes 2 --gpus-per-node 4 training/pretrain.sbatch medium
# The working directory must be shared between the nodes. A requeued job resumes.
#SBATCH --job-name=srl-interp
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
set -euo pipefail
export SIZE=${1:?Name a size: tiny, small, base or medium}
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
PROCESSES=$((SLURM_NNODES * ${SLURM_GPUS_ON_NODE:?Ask for GPUs, as with --gpus-per-node 1}))
SEVERAL=$([ "$PROCESSES" -gt 1 ] && echo --multi_gpu || true) # accelerate refuses the flag for one process
export HEAD PROCESSES SEVERAL

# In Slurm 22.05 to 23.02, srun does not inherit --cpus-per-task.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" bash -c 'accelerate launch $SEVERAL --mixed_precision bf16 \
  --num_machines "$SLURM_NNODES" --num_processes "$PROCESSES" \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$HEAD" --main_process_port 29500 \
  -m srl_interp run "training/pretrain-$SIZE.toml"'

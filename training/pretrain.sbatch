#!/usr/bin/env bash
# Pre-training on several nodes: sbatch --nodes 2 --gpus-per-node 4 training/pretrain.sbatch medium
# The working directory must be shared between the nodes. A requeued job resumes.
#SBATCH --job-name=srl-interp
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
set -euo pipefail
export SIZE=${1:?Name a size: tiny, small, base or medium}
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export HEAD

srun bash -c 'accelerate launch --multi_gpu --mixed_precision bf16 \
  --num_machines "$SLURM_NNODES" --num_processes $((SLURM_NNODES * SLURM_GPUS_ON_NODE)) \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$HEAD" --main_process_port 29500 \
  -m srl_interp run "training/pretrain-$SIZE.toml"'

#!/usr/bin/env bash
# One size of the paper's experiment from start to end: training/replicate.sh tiny|small|base|medium [LAUNCH OPTIONS]
# Further arguments go to `accelerate launch`, such as --num_processes 4 --mixed_precision bf16.
# Run it from the repository's root. After any interruption, run it again.
set -euo pipefail
size=${1:?Name a size: tiny, small, base or medium}
shift

accelerate launch "$@" -m srl_interp run "training/pretrain-$size.toml"
srl-interp run "training/emergence-$size.toml"

model="runs/$size/pretrain"
paper=(--data qasrl --protocol paper)
for role in Agent Time; do
  srl-interp ablate "$model" --role "$role" "${paper[@]}" --retrain --controls 0 \
    --training "out=runs/$size/regimes" --out "runs/$size/retrain-$role" || [ $? = 2 ] # a role can have no neurons
done
srl-interp finetune "$model" "${paper[@]}" --checkpoints 1 --out "runs/$size/full-by-epoch"
srl-interp cka "$model" "runs/$size/full-by-epoch" "${paper[@]}" --out "runs/$size/cka"
srl-interp probe-layers "$model" --checkpoints "${paper[@]}" --limit 500 --out "runs/$size/probes"
srl-interp circuit "$model" "${paper[@]}" --out "runs/$size/circuit"
srl-interp report "runs/$size" --out "runs/$size/report.html"

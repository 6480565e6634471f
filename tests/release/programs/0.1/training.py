"""docs/training.md."""

import srl_interp as si

brief = {"max_steps": 2, "sequence_length": 16, "batch_size": 2}
run = si.pretrain("tiny", text="my-texts/", out="runs/mine", checkpoints="log", **brief)  # your folder of .txt files

tuned = si.finetune(run, "frozen", data="qasrl", out="runs/frozen", epochs=1, limit=20)
si.ask(tuned, "The cook burned the rice.", "Who burned something?")
si.ablate(tuned, role="Agent", data="qasrl", limit=20, controls=2)  # scored with its own head

si.emergence("gpt2", data="qasrl", seeds=1, regimes=["full", "frozen", "random"], epochs=1, limit=12)

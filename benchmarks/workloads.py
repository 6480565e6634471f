"""Work whose peak memory is measured, so each runs as its own process: workloads.py NAME SIZE."""

import json
import resource
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import srl_interp as si

STARTED, BATCH, LENGTH = time.time(), 16, 512  # importing srl_interp loads nothing yet


def default_call(_):
    """The README's call, from the first import to the printed result."""
    str(si.ablate("pythia-70m", role="Agent"))
    return time.time() - STARTED


def exchange_heads(_):
    str(si.patch("gpt2", data="who-did-what", target="heads"))
    return time.time() - STARTED


def trace_edges(_):
    str(si.circuit("gpt2", data="who-did-what", unit="edge"))
    return time.time() - STARTED


def pretrain_ours(steps):
    Path("text.txt").write_text("\n".join(example.sentence for example in si.load_data("minimal-pairs").examples))
    Path("held.txt").write_text("A few words.")
    pretrain, model = si.pretrain, si.custom_gpt("tiny")
    start = time.perf_counter()
    pretrain(
        model,
        text="text.txt",
        validation="held.txt",
        batch_size=BATCH,
        samples_per_epoch=BATCH * steps,
        epochs=1,
        checkpoints=0,
    )
    return time.perf_counter() - start


def pretrain_trainer(steps):
    """The same model, batch and smoothed loss. Token values do not change the cost."""
    import torch
    import transformers

    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, 30000, (BATCH * steps, LENGTH))]
    options = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=BATCH,
        max_steps=steps,
        label_smoothing_factor=0.1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(si.custom_gpt("tiny"), options, train_dataset=rows)
    start = time.perf_counter()
    trainer.train()
    return time.perf_counter() - start


def ablate_copies(copies):
    """QA-SRL's training split so many times over, each copy with sentences of its own."""
    corpus, ablate, model = si.load_data("qasrl"), si.ablate, si.load_model(si.custom_gpt("tiny"))
    train = tuple(replace(e, sentence=f"{e.sentence} {copy}") for copy in range(copies) for e in corpus.train)
    start = time.perf_counter()
    ablate(model, data=replace(corpus, train=train))
    return time.perf_counter() - start


def read_copies(copies):
    from srl_interp.data.catalogue import QASRL
    from srl_interp.data.files.downloads import fetch

    blocks = [
        block for download in QASRL for block in fetch(download).read_text("utf-8").split("\n\n") if block.strip()
    ]
    lines = [block.strip().split("\n", 2) for block in blocks]
    text = "\n\n".join(f"{name}\n{sentence} {copy}\n{rest}" for copy in range(copies) for name, sentence, rest in lines)
    Path("corpus.qa").write_text(text, "utf-8")
    load, start = si.load_data, time.perf_counter()
    load("corpus.qa")
    return time.perf_counter() - start


def explain_often(calls):
    explain, start = si.explain, time.perf_counter()
    for _ in range(calls):
        explain("gpt2", "The cook burned the rice.", predicate="burned", argument="The cook")
    return time.perf_counter() - start


def decompose_words(count):
    model, words = si.load_model("gpt2"), "the small team of engineers proposed a plan last spring".split()
    start = time.perf_counter()
    si.decompose(model, " ".join(words[index % len(words)] for index in range(count)))
    return time.perf_counter() - start


def peak_megabytes():
    """On Linux, `ru_maxrss` starts at the parent process's, which would hide a smaller peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seconds = globals()[sys.argv[1]](int(sys.argv[2]))
    print(json.dumps({"seconds": seconds, "peak_mb": peak_megabytes()}))

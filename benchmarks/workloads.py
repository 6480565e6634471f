"""Work whose peak memory is measured, so each runs as its own process: workloads.py [MODULE.]NAME SIZE."""

import importlib
import json
import resource
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import srl_interp as si

STARTED = time.time()  # importing srl_interp loads nothing yet


def default_call(_):
    """The README's call, from the first import to the printed result."""
    str(si.ablate("pythia-70m", role="Agent"))
    return time.time() - STARTED


def call_on_qasrl(_):
    str(si.ablate("pythia-70m", role="Agent", data="qasrl"))
    return time.time() - STARTED


def first_lens(_):
    """From the first import to the printed lens, as `default_call` is timed."""
    str(si.lens("pythia-70m", "The committee was warned by the auditor."))
    return time.time() - STARTED


def later_lens(_):
    """The slowest of some new sentences, each printed and drawn for a notebook, once the model has had its first."""
    model, seconds = si.load_model("pythia-70m"), []
    si.lens(model, "The committee was warned by the auditor.")
    for sentence in ("The dog chased the cat.", "The pilot was thanked by the nurse.", "A thief stole the painting."):
        start = time.perf_counter()
        result = si.lens(model, sentence)
        str(result)
        result._repr_html_()
        seconds.append(time.perf_counter() - start)
    return max(seconds)


def exchange_heads(_):
    str(si.patch("gpt2", data="who-did-what", target="heads"))
    return time.time() - STARTED


def trace_edges(_):
    str(si.circuit("gpt2", data="who-did-what", unit="edge"))
    return time.time() - STARTED


def ablate_copies(copies):
    """QA-SRL's training split so many times over, each copy with sentences of its own."""
    corpus, ablate, model = si.load_data("qasrl"), si.ablate, si.load_model(si.custom_gpt("tiny"))
    train = tuple(replace(e, sentence=f"{e.sentence} {copy}") for copy in range(copies) for e in corpus.train)
    start = time.perf_counter()
    ablate(model, data=replace(corpus, train=train))
    return time.perf_counter() - start


def read_copies(copies):
    from srl_interp.data.catalogue import QASRL, fetch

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
    module, _, name = sys.argv[1].rpartition(".")
    seconds = getattr(importlib.import_module(module or __name__), name)(int(sys.argv[2]))
    print(json.dumps({"seconds": seconds, "peak_mb": peak_megabytes()}))

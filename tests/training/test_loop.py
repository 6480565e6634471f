"""The loop and a run's folder, tried through `pretrain`."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import srl_interp as si
from srl_interp.training.pretrain import NextTokenObjective
from srl_interp.training.runs import list_checkpoints
from tests import tiny

OPTIONS = {
    "epochs": 3,
    "samples_per_epoch": 21,
    "sequence_length": 16,
    "batch_size": 5,
    "learning_rate": 3e-3,
    "warmup_steps": 2,
}


@pytest.fixture(scope="module")
def unbroken(folder, text, tmp_path_factory):
    return si.pretrain(folder, text=text, out=tmp_path_factory.mktemp("run"), checkpoints="log", **OPTIONS)


def weights(run):
    return load_file(Path(run, "model", "model.safetensors"))


def command(model, text, out, **changes):
    options = (f"--{name.replace('_', '-')}={value}" for name, value in {**OPTIONS, **changes}.items())
    return ["-m", "srl_interp", "pretrain", str(model), f"--text={text}", f"--out={out}", *options]


def test_a_run_learns_and_reports_the_plain_models_perplexity(folder, text, unbroken, tmp_path):
    assert list(list_checkpoints(unbroken)) == [0, 1, 2, 4, 8, 15] and not Path(unbroken, "state.safetensors").exists()
    assert list(unbroken.to_frame()["perplexity"]) == sorted(unbroken.to_frame()["perplexity"], reverse=True)

    held = tmp_path / "held.txt"
    held.write_text("The doctor praised the nurse.")
    run = si.pretrain(folder, text=text, validation=held, max_steps=2, **OPTIONS)
    ids = transformers.AutoTokenizer.from_pretrained(run.model)(held.read_text(), return_tensors="pt").input_ids
    loss = transformers.AutoModelForCausalLM.from_pretrained(run.model)(ids, labels=ids).loss
    assert run.metrics["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)


@pytest.mark.parametrize("writes", [2, 5, 9, 14, 22, 23])
def test_a_run_stopped_in_any_write_resumes_to_the_same_weights(folder, text, unbroken, monkeypatch, writes):
    def stop(source, target):
        calls.append(target)
        if len(calls) > writes:
            raise KeyboardInterrupt
        rename(source, target)

    calls = []
    rename = os.replace
    options = {"text": text, "out": "run", "checkpoints": "log", **OPTIONS}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stop)
        si.pretrain(folder, save_every=0, **options)
    resumed = si.pretrain(folder, **options)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert resumed.tables == unbroken.tables and list(list_checkpoints(resumed)) == list(list_checkpoints(unbroken))


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_killed_process_resumes_to_the_same_weights(folder, text):
    def is_saving_again():
        return Path("run/state.safetensors").exists() and list(Path("run").glob(".*.partial"))

    options = {**OPTIONS, "epochs": 20}
    process = subprocess.Popen([sys.executable, *command(folder, text, "run", epochs=20, save_every=0)])
    while process.poll() is None and not is_saving_again():
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not Path("run/result.json").exists()
    resumed, whole = (si.pretrain(folder, text=text, out=out, **options) for out in ("run", "whole"))
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    assert not list(Path("run").glob(".*.partial"))


@pytest.mark.skipif(sys.platform != "linux", reason="uses the loopback interface by its Linux name")
def test_two_processes_and_accumulation_match_one(text, tmp_path):
    model = tiny.save("gpt2", tmp_path / "no-dropout")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # --multi_gpu only picks accelerate's multi-process launcher. With no GPU visible, the processes use the CPU.
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    arguments = [sys.executable, *launch, f"--main_process_port={port}", *command(model, text, "two", accumulation=2)]
    subprocess.run(arguments, check=True, env=environment, timeout=400)
    one, two = si.pretrain(model, text=text, out="one", **OPTIONS), si.load_result("two")
    assert (one.settings["processes"], two.settings["processes"]) == (1, 2)
    assert two.tables["curve"]["loss"] == pytest.approx(one.tables["curve"]["loss"], abs=1e-4)
    assert two.metrics == pytest.approx(one.metrics, rel=1e-4)
    for name, value in weights("one").items():  # a key's bias has no gradient but rounding, which Adam magnifies
        torch.testing.assert_close(weights("two")[name], value, atol=0.05 if "c_attn.bias" in name else 1e-4, rtol=0)


def test_a_finished_run_is_loaded_and_other_settings_are_refused(folder, text, unbroken, monkeypatch, tmp_path):
    monkeypatch.setattr(NextTokenObjective, "forward", None)
    options = {"text": text, "out": unbroken.folder, "checkpoints": "log", **OPTIONS}
    assert si.pretrain(folder, **options) == unbroken
    with pytest.raises(si.SrlInterpError, match="batch_size was 5, now 6"):
        si.pretrain(folder, **{**options, "batch_size": 6})
    with pytest.raises(si.SrlInterpError, match="is not a run's folder"):
        si.pretrain(folder, **{**options, "out": folder})


@pytest.mark.parametrize("fault", ["NaN", "disk is full"])
def test_a_fault_is_named_and_leaves_the_last_checkpoint_whole(folder, text, unbroken, monkeypatch, fault):
    def forward(self, rows):
        steps.append(rows)
        return real_forward(self, rows) * (torch.nan if fault == "NaN" and len(steps) > 7 else 1)

    def fsync(descriptor):
        if fault != "NaN" and len(steps) > 7:
            raise OSError(errno.ENOSPC, "No space left on device")

    steps = []
    real_forward = NextTokenObjective.forward
    options = {"text": text, "out": "run", "checkpoints": "log", **OPTIONS}
    with monkeypatch.context() as patch, pytest.raises(si.SrlInterpError, match=fault):
        patch.setattr(NextTokenObjective, "forward", forward)
        patch.setattr(os, "fsync", fsync)
        si.pretrain(folder, **options)
    assert list(list_checkpoints("run")) == [0, 1, 2, 4] and Path("run/state.safetensors").exists()
    torch.testing.assert_close(weights(si.pretrain(folder, **options)), weights(unbroken), atol=0, rtol=0)


def test_early_stopping_keeps_the_best_epoch(folder, text, monkeypatch):
    scores = iter([1, 3, 2, 2, 9])
    monkeypatch.setattr(NextTokenObjective, "report", lambda self, totals: {"score": next(scores), "perplexity": 1})
    run = si.pretrain(folder, text=text, patience=2, checkpoints=1, **{**OPTIONS, "epochs": 9})
    assert (run.best_epoch, run.steps) == (2, 20)
    torch.testing.assert_close(weights(run), load_file(list_checkpoints(run)[10] / "model.safetensors"))


def test_mixed_precision_is_close(folder, text, unbroken):
    run = si.pretrain(folder, text=text, precision="bf16", **OPTIONS)
    assert run.metrics != unbroken.metrics and run.metrics == pytest.approx(unbroken.metrics, rel=0.05)

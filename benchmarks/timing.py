"""Timing contenders in turn, and measuring whole processes."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch


def race(contenders, rounds, check=True):
    """Median seconds by name. They alternate, and all that return scores must return the same ones."""
    seconds, reference = {name: [] for name in contenders}, None
    next(iter(contenders.values()))()  # the first to run would otherwise pay for warming up the process
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            scores = run()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
            if check and scores is not None:
                reference = scores if reference is None else reference
                np.testing.assert_allclose(scores, reference, atol=0.02, rtol=1e-3, err_msg=f"{name} differs")
    return {name: statistics.median(values) for name, values in seconds.items()}


def isolated(workload, size, package=None):
    """Run `workloads.py` in a process of its own with a cold cache: what it prints, and its peak memory in MB.

    `package` is a checkout to import srl-interp from.
    """
    script = os.path.join(os.path.dirname(__file__), "workloads.py")
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "SRL_INTERP_CACHE": folder} | (
            {"PYTHONPATH": os.path.abspath(package)} if package else {}
        )
        command = [sys.executable, script, workload, str(size)]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment, cwd=folder).stdout
    return json.loads(output.splitlines()[-1])

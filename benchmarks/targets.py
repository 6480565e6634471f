"""How long does a study of heads or of a subspace take, beside one of neurons? A number gives `limit=`.

Each is one whole call of `ablate` on Pythia-70M and QA-SRL, without the cache.
"""

import json
import sys
import time
from pathlib import Path

import torch

import srl_interp as si

RESULTS = Path(__file__).with_name("results") / "targets.json"

if __name__ == "__main__":
    model, data = si.load_model("pythia-70m"), si.load_data("qasrl")
    limit, seconds = int(sys.argv[1]) if sys.argv[1:] else None, {}
    for target in ("neurons", "heads", "subspace"):
        start = time.perf_counter()
        si.ablate(model, data=data, target=target, limit=limit, cache=False)
        seconds[target] = round(time.perf_counter() - start)
        print(target, seconds[target], flush=True)
        report = {"limit": limit, "threads": torch.get_num_threads(), "seconds": seconds}
        RESULTS.write_text(json.dumps(report, indent=1) + "\n")

"""The tagger behind `labels="propbank"`: its span F1, its labels for QA-SRL, and how they differ from slot roles."""

from pathlib import Path

from common import show, stored

import srl_interp as si

TABLE = Path(__file__).parents[1] / "srl_interp" / "data" / "bundled" / "qasrl-propbank.csv"


def train() -> si.Result:
    si.run_recipe("training/tagger-minilm-cpu.toml")
    return si.run_recipe("training/tagger-minilm-cpu-further.toml")


tagger = stored("tagger", train)
labels = stored("tagger.qasrl", lambda: si.tag(tagger, "qasrl", out=TABLE))
show("tagger", tagger)
show("tagger.qasrl", labels)
print(labels.confusion().to_string())

"""A small result of every kind, from tiny models, with hostile text in the user's data.

`python -m tests.results.kinds FOLDER` writes them, to add samples for a new format version.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import srl_interp as si
from tests import planted_answers, ratings, tiny

HOSTILE = "=1+1</script><img src=x onerror=console.error(1)>\x1b[31m$x$%{y}"


def build(root):
    planted, small = tiny.planted_model(), {"data": "minimal-pairs", "limit": 12}
    rows = [
        {**row, "role": row["role"].replace("Time", HOSTILE), "question": f"which {HOSTILE}", "=note": HOSTILE}
        for row in tiny.planted_rows(count=44)
    ]
    data = {"data": si.load_data(rows), "protocol": si.Protocol(name="standard", controls=2)}
    path = planted_answers.two_step_path()
    prompts = [{**row, "construction": HOSTILE * (row["item"] < "v2")} for row in planted_answers.path_prompts()]
    with chdir(root):
        tiny.save("gpt2", Path("base"), layers=1)
        spr = si.load_ratings(ratings.write(Path("spr")))
        Path("sweep.toml").write_text('models = ["base"]\nverbs = ["ablate"]')
        formats = Path(__file__).parents[1] / "fixtures" / "formats"
        Path("frames.conll").write_text(
            "".join((formats / "ontonotes.conll").read_text().replace("rice", f"w{n}") for n in range(30))
        )
        ablation = si.ablate(planted, lm_loss=True, refit=True, **data)
        proto = si.train_proto_roles("base", mode="frozen", data=spr, epochs=1, limit=12, out="proto")
        tagger = si.train_tagger(
            tiny.module("roberta", layers=1), tokenizer=tiny.tokenizer("roberta"), data="frames.conll", epochs=1
        )
        return [
            ablation,
            si.ablation_matrix(planted, **data),
            si.dose_curve(planted, counts=[1, 4], **data),
            si.circuit(planted, **data),
            si.compare(ablation, si.ablate(planted, neurons={0: [5]}, **data)),
            si.probe_layers(planted, **data),
            si.find_neurons(planted, points=12, top=1, **data),
            si.lens(planted, f"w1 actor {HOSTILE}", ablation=ablation, verb="w1", data=data["data"]),
            si.cka(planted, planted, **data),
            si.patch("base", **small),
            si.finetune("base", epochs=1, out="tuned", **small),
            si.emergence("base", seeds=2, epochs=1, regimes=["full", "frozen", "random"], out="study", **small),
            si.tag(tagger, si.load_data("minimal-pairs").dev[:9]),
            si.decompose("base", "Go <b>home"),
            proto,
            si.explain(proto, "The <b> doctor left", predicate="left", argument="doctor"),
            si.contributions(proto, data=spr, limit=8),
            si.faithfulness(proto, data=spr, limit=8),
            si.sweep("sweep.toml", dry_run=True),
            si.explain(proto, [{"sentence": "The <b> doctor left", "predicate": "left", "argument": "doctor"}]),
            si.patch("base", target="subspace", rank=1, **small),
            si.surprisal("base", planted_answers.EVENTS[:2]),
            si.patch(path, data=prompts, target="heads", count=2),
            si.dose_curve(path, data=prompts, target="subspace", strengths=[1]),
            si.circuit(path, data=prompts, unit="edge"),
            si.surprisal(
                "base",
                [{"item": n, "condition": c, "sentence": f"Go {c} {n} [home]"} for n in "123" for c in ("a", HOSTILE)],
            ),
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for result in build(scratch):
            result.save(Path(sys.argv[1], f"{result.kind}.json"))
    erased = si.ablate(tiny.planted_model(), data=tiny.crossed_rows("role", 80), target="subspace", layer=2, controls=2)
    erased.save(Path(sys.argv[1], "ablation-of-a-subspace.json"))

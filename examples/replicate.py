"""The first paper's GPT-2 and Pythia replications, under both protocols, as one report.

Each result is saved as it finishes, so the same command resumes. In full this wants a GPU.
"""

import argparse
from itertools import product
from pathlib import Path

import srl_interp as si

FAMILIES = {"gpt2": ["gpt2", "gpt2-medium"], "pythia": ["pythia-70m", "pythia-160m", "pythia-410m"]}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--family", choices=FAMILIES, help="only this family; by default, the paper's five models")
parser.add_argument("--models", nargs="+", help="these models instead")
parser.add_argument("--quick", action="store_true", help="each family's smallest model, on samples of 300")
parser.add_argument("--limit", type=int)
parser.add_argument("--data", default="qasrl")
parser.add_argument("--out", type=Path, default=Path("out/replication"))
args = parser.parse_args()

families = [FAMILIES[args.family]] if args.family else FAMILIES.values()
models = args.models or [name for family in families for name in (family[:1] if args.quick else family)]
limit = args.limit or (300 if args.quick else None)
steps = {
    "agent": (si.ablate, {"role": "Agent"}),
    "time": (si.ablate, {"role": "Time"}),
    "layers": (si.probe_layers, {}),
    **({} if args.quick else {"circuit": (si.circuit, {"role": "Agent"})}),
}

paths = []
for model, protocol, step in product(models, ("standard", "paper"), steps):
    path = args.out / f"{Path(args.data).name}-{limit or 'all'}" / f"{model.replace('/', '--')}.{protocol}.{step}.json"
    try:
        if not path.exists():
            verb, options = steps[step]
            verb(model, data=args.data, protocol=protocol, limit=limit, **options).save(path)
        paths.append(path)
        print(si.load_result(path), end="\n\n", flush=True)
    except si.SrlInterpError as error:
        print(f"Not run: {model}, {protocol}, {step}. {error}\n", flush=True)
print("The report is in", si.report(paths, args.out / "report.html"))

"""docs/tutorials/own-stimuli.md."""

import pandas as pd

import srl_interp as si

events = [
    ("cook", "peeled", "onion"),
    ("child", "kicked", "ball"),
    ("tailor", "mended", "coat"),
    ("pilot", "landed", "plane"),
    ("clerk", "stamped", "letter"),
    ("farmer", "sold", "corn"),
]
rows = [
    {"Set": number, "Type": kind, "Text": f"The {first} *{verb}* the {second} today."}
    for number, (agent, verb, theme) in enumerate(events, 1)
    for kind, first, second in (("Plausible", agent, theme), ("Implausible", theme, agent))
]
pd.DataFrame(rows).to_excel("lab.xlsx", index=False)

stimuli = si.load_stimuli("lab.xlsx", columns={"item": "Set", "condition": "Type", "sentence": "Text"})
print(stimuli)

model = si.load_model("pythia-70m")
result = si.surprisal(model, stimuli)
print(result)

by_item = result.examples().pivot(index="item", columns="condition", values="region_surprisal")
print(by_item)
result.export("out/sentences.csv")  # the long table, for lme4 or statsmodels
result.export("out/figure.html")

tested = si.ablate(model, role="Agent", data="constructions", score_on="role-reversals", layer=3, limit=40)
print(tested.verdict)

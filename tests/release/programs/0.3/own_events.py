"""docs/tutorials/own-events.md. The names are two that the tiny tokenizer has as single tokens."""

import pandas as pd
import torch

import srl_interp as si

events = pd.DataFrame(
    [
        ("outplayed", "outplayed", "The cup was handed to", "The fans felt bad for"),
        ("assaulted", "assaulted", "The court sent to prison", "The nurses looked after"),
        ("beat", "beaten", "The winner was", "The loser was"),
        ("attacked", "attacked", "The police arrested", "The doctors treated"),
        ("saved", "saved", "The hero of the day was", "The lucky survivor was"),
        ("stabbed", "stabbed", "The jury convicted", "The surgeon operated on"),
        ("bullied", "bullied", "The principal suspended", "The teacher comforted"),
        ("swindled", "swindled", "The court fined", "Compensation was paid to"),
        ("shot", "shot", "Prosecutors charged", "Paramedics tried to save"),
        ("abducted", "abducted", "Officers are hunting for", "The family is praying for"),
        ("humiliated", "humiliated", "An apology was demanded from", "Friends tried to cheer up"),
        ("mugged", "mugged", "Detectives handcuffed", "The wallet was given back to"),
    ],
    columns=["verb", "participle", "agent_cue", "theme_cue"],
)
model = si.load_model("gpt2")
print(si.surprisal(model, events, unit="nats"))

heads = si.patch(model, data="who-did-what", score_on=events, target="heads", controls=2, limit=32)
print(heads)
heads.export("out/mechanism.html")  # or a .pdf, of heads.plot("passive")

found = si.ablate(model, data=events, target="subspace", erase_at=2, controls=0)  # one direction, at layer 2
hooked = si.to_hooked(model)
doctor, nurse = hooked.to_single_token(" doctor"), hooked.to_single_token(" nurse")
for cue in ("The police arrested", "The doctors treated"):
    tokens = hooked.to_tokens(f"That day, the doctor had just attacked the nurse. {cue}")
    second_name = tokens[0].tolist().index(nurse)
    for strength in (-2, 2):
        with hooked.hooks(fwd_hooks=si.hooks.steer(hooked, found.target, strength=strength, positions=second_name)):
            lead = hooked(tokens)[0, -1, [doctor, nurse]].diff().item()
            named = torch.cat([tokens, tokens.new_tensor([[nurse if lead > 0 else doctor]])], 1)  # not a pronoun
            continued = hooked.generate(named, max_new_tokens=3, do_sample=False, verbose=False)
        print(strength, repr(hooked.to_string(continued[0, 1:])), f"| The nurse leads by {lead:.1f}")

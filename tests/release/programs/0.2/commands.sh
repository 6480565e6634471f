# docs/stimuli.md
srl-interp surprisal gpt2 lab.xlsx --columns item=ItemNum --contrast Plausible,Implausible --out out/lab
srl-interp ablate gpt2 --role Agent --score-on role-reversals --limit 30

# docs/files.md
srl-interp rerun out/lab --json

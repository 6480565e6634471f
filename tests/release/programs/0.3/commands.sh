# docs/stimuli.md
srl-interp surprisal gpt2 who-did-what --limit 32
srl-interp ablate gpt2 --role Agent --score-on who-did-what --limit 32

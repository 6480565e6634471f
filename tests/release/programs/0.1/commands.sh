# README.md
srl-interp ablate pythia-70m --role Agent --limit 30 --out out/agent

# docs/analyses.md
srl-interp report out --out out/all.html   # saved results, compared by size

# docs/data.md
srl-interp data                                          # the named corpora
srl-interp data fetch qasrl
srl-interp data describe examples/stimuli.csv --skipped  # counts, and skipped rows with their lines

# docs/performance.md
srl-interp cache         # its place and size
srl-interp cache clear

# docs/propbank.md
srl-interp run training/tagger-bert-base.toml --set data=frames.conll --set epochs=1
srl-interp tag runs/tagger-bert-base --data examples/stimuli.csv --out out/labels.csv
srl-interp data describe examples/stimuli.csv --labels out/labels.csv

# docs/sweeps.md
srl-interp sweep sweep.toml --dry-run   # list the cells

"""`python -m srl_interp`, which is also what `accelerate launch -m srl_interp` runs."""

from srl_interp.cli.main import main

main()

"""README.md and docs/mechanisms.md."""

import srl_interp as si

print(si.surprisal("gpt2", "who-did-what", unit="nats", limit=32))

heads = si.patch("gpt2", data="who-did-what", target="heads", limit=32)
heads.share, heads.control_share, heads.plot()
heads.export("mechanism.html")
paths = si.circuit("gpt2", data="who-did-what", unit="edge", limit=32)
curve = si.dose_curve("gpt2", data="who-did-what", target="subspace", limit=32)

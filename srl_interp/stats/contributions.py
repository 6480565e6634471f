"""Three ways to score a focus set's part in a logit."""

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, "..."]
SCORES = ("per token", "ratio", "share")
POLE = 0.05
"""The ratio is undefined where |β + γ| is at most this share of |β| + |γ|."""


def score(name: str, beta: Values, gamma: Values, tokens: Values) -> Values:
    """ "per token" is β/n; "ratio" is the paper's β/(n(β+γ)); "share" is the bounded β/(n(|β|+|γ|)).

    The ratio has a pole at β + γ = 0, and reverses its sign below that. An empty focus gives NaN.
    """
    size, total = np.abs(beta) + np.abs(gamma), beta + gamma
    divisors = {"per token": 1.0, "ratio": np.where(np.abs(total) > POLE * size, total, 0), "share": size}
    divisor = divisors[name] * tokens
    scores: Values = beta / np.where(divisor != 0, divisor, np.nan)
    return scores


def evidence(name: str, beta: Values, gamma: Values, tokens: Values) -> dict[str, Values]:
    """Scores for a three-class head, whose classes (low, middle, high) are on the last axis.

    "positive" and "negative" are the authors': with P for the high class and N for the other two together,
    relu(P) + relu(−N) and relu(N) + relu(−P). They change if a constant is added to all three logits.
    "net", from high − (low + middle)/2, does not.
    """
    high, rest, net = (
        score(name, beta @ weights, gamma @ weights, tokens)
        for weights in np.array([[0, 0, 1], [1, 1, 0], [-0.5, -0.5, 1]])
    )
    return {"positive": high.clip(0) + (-rest).clip(0), "negative": rest.clip(0) + (-high).clip(0), "net": net}

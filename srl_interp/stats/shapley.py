"""Shapley values: each player's mean gain over the orders in which all can join."""

from math import comb

import numpy as np
from jaxtyping import Bool, Float


def all_coalitions(players: int) -> Bool[np.ndarray, "coalition player"]:
    """Who is present in each coalition. The first is empty, and the last has everyone."""
    return (np.arange(1 << players)[:, None] >> np.arange(players) & 1).astype(bool)


def exact_values(worths: Float[np.ndarray, " coalition *rest"]) -> Float[np.ndarray, " player *rest"]:
    """From the worth of each of `all_coalitions`. They add up to the last one's less the first one's."""
    players = len(worths).bit_length() - 1
    present = all_coalitions(players)
    others = present.sum(1, keepdims=True) - present
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])[others]
    values: np.ndarray = np.tensordot((weights * np.where(present, 1, -1)).T, worths, 1)
    return values


def growing_coalitions(order: np.ndarray) -> Bool[np.ndarray, "coalition player"]:
    """Who is present as the players join in this order, from nobody to everyone."""
    return np.asarray(np.argsort(order) < np.arange(len(order) + 1)[:, None])


def sampled_values(
    orders: np.ndarray, worths: Float[np.ndarray, "order coalition *rest"]
) -> tuple[np.ndarray, np.ndarray]:
    """Each player's mean gain over some orders, and its standard error. The means add up exactly."""
    gains = np.stack([np.diff(own, axis=0)[np.argsort(order)] for order, own in zip(orders, worths, strict=True)])
    return gains.mean(0), gains.std(0, ddof=1) / np.sqrt(len(gains))

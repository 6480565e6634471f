"""A comparison of what is read now with what a release stored."""

import pytest


def assert_holds(now, released, place, exact=True):
    """`now` has all that `released` has, and may have more."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(now[key], value, f"{place}.{key}", exact)
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for index, (value, expected) in enumerate(zip(now, released, strict=True)):
            assert_holds(value, expected, f"{place}[{index}]", exact)
    elif exact or not isinstance(released, float):
        assert now == released, place
    else:
        assert now == pytest.approx(released, rel=1e-3, abs=5e-4), place

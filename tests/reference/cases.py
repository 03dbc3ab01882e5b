"""Parameters of tests."""

import pytest


def quick_and_slow(cases, *quick):
    """Marks as slow all but the `quick` ones. A tuple is several parameters."""
    assert all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=[] if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]

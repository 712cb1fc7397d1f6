import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def people():
    """A small survey, on an index that is not the rows' positions."""
    rng, n = np.random.default_rng(5), 240
    age = rng.integers(18, 80, n)
    columns = {
        "sex": rng.choice(["f", "m"], n, p=[0.6, 0.4]),
        "region": rng.choice(["North", "South", "West"], n),
        "age": age,
        "income": 300 * age + rng.gamma(2, 8000, n),
        "d": np.repeat(rng.uniform(2, 6, n // 2), 2),
        "home": np.arange(n) // 2,
        "block": np.arange(n) // 12,
        "treat": (rng.random(n) < 0.15 + age / 200).astype(int),
    }
    return pd.DataFrame(columns, index=pd.Index(rng.permutation(n) + 1000, name="id"))

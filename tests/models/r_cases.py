"""The sample and the results that tests/data/model_cases.R wrote."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

R = json.loads((Path(__file__).parent.parent / "data" / "model_cases.json").read_text())
data = SimpleNamespace(**{name: np.array(column) for name, column in R["data"].items()})
X = np.column_stack([np.ones(len(data.a)), data.a, data.b])

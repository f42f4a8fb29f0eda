"""Prints full_size.txt: the tensors of each workload at the benchmark's size."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "bench" / "peers"))

from cases import FULL, write_case
from safetensors import safe_open

for workload, sizes in FULL.items():
    with tempfile.NamedTemporaryFile() as file:
        write_case(Path(file.name), workload, sizes, "float32", 0)
        with safe_open(file.name, "numpy") as case:
            for name in sorted(case.keys()):
                tensor = case.get_slice(name)
                print(workload, name, tensor.get_dtype().lower(), *tensor.get_shape())

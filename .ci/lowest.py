"""Print each dependency at the lowest version that pyproject.toml allows, for pip.

torch is left out: its older releases come from PyPI only with gigabytes of CUDA.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))["project"]
for name, version in re.findall(r"([\w-]+)>=([\d.]+)", " ".join(project["dependencies"])):
    if name != "torch":
        print(f"{name}=={version}")

"""Prints pip's constraints for the lowest version of each dependency that pyproject.toml declares."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for_users = re.findall(r"\w+", extras["all"][0].partition("[")[2])
for requirement in [*project["dependencies"], *(each for extra in for_users for each in extras[extra])]:
    name, lowest = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
    print(f"{name}=={lowest}")

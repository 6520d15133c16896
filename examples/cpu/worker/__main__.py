"""Stands for a team's own code: a release adds it on top of the validated packages."""

from importlib.metadata import version

print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl", "peft")))

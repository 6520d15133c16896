"""Lock, build, validate and promote GPU images that train and serve LLMs."""

__version__ = "0.1.0"

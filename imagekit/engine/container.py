"""What to run, and what to build: the same for every engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = True


@dataclass(frozen=True)
class Container:
    image: str
    """The name that `Engine.load` gave."""
    command: list[str]
    """It takes the place of the image's entry point."""
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secret_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables whose values appear on no command line."""
    workdir: str | None = None
    network: bool = False
    """True is the host's network; False is loopback alone."""
    gpus: tuple[str, ...] = ()
    """Indexes or UUIDs."""
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    shm_size: str | int | None = None
    memory: str | int | None = None
    """Like `shm_size`: bytes, or a size such as "2g"."""
    user: str | None = None
    """Default: whoever the caller is inside a container, so that files written to a mount are the caller's."""

"""What a benchmark runs. The defaults of the single stream are the H2CE paper's protocol."""

from dataclasses import dataclass
from enum import StrEnum


class Mode(StrEnum):
    SINGLE = "single"
    SWEEP = "sweep"
    POISSON = "poisson"


@dataclass(frozen=True)
class Settings:
    modes: tuple[Mode, ...] = tuple(Mode)
    warm_up: int = 10
    runs: int = 100
    top_k: int | None = None
    exact: bool = False
    """For the runs under load. The paper's protocol always is."""
    callers: tuple[int, ...] = (1, 2, 4, 8, 16)
    p99_ms: float | None = None
    poisson_requests: int = 459
    """The fewest that can show a p99 bound at 99% confidence."""
    trials: int = 5
    model: str | None = None
    """One of the server's. None is its first."""

"""What a worker may say in the middle of a call, where there is no GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interpreting:
    """The interpreter is getting on with a launch. Each of these gives the call its time limit afresh."""

    kernel: str
    programs_done: int
    programs: int

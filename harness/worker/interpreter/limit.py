"""The one way in which the CPU interpreter declines a kernel."""


class InterpreterLimit(BaseException):
    """The kernel uses a feature that the CPU cannot reproduce faithfully.

    Not an `Exception`, so that neither an entry's fallback nor Triton's error wrapping can swallow it.
    """

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature

    def __str__(self) -> str:
        return f"Triton's CPU interpreter cannot reproduce {self.feature}; judge this entry on a GPU"

"""How each figure is written, the same in the terminal, in Markdown and on the site."""

MISSING = "-"


def microseconds(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.2f}" if value < 1000 else f"{value:,.0f}"


def interval(bounds: tuple[float, float] | None) -> str:
    return "-".join(map(microseconds, bounds)) if bounds else MISSING


def times(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.2f}x"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1f}%" if 0 < value < 10 else f"{value:,.0f}%"


def share(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def gap(time_us: float | None, other_us: float | None) -> str:
    """How much longer one time is than another."""
    if not (time_us and other_us):
        return MISSING
    return times(time_us / other_us) if time_us >= 2 * other_us else f"{time_us / other_us - 1:+.1%}"


def points(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def moment(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"

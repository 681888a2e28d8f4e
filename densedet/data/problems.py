"""What is wrong with a data set, gathered so that the user hears all of it at once."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from densedet.errors import UserError

PLACES_IN_A_MESSAGE = 20

# What reading a value of the wrong type or form raises.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Problems:
    """Places, by the kind of problem found there. Errors stop a run; warnings do not."""

    def __init__(self) -> None:
        self.errors: dict[str, list[str]] = defaultdict(list)
        self.warnings: dict[str, list[str]] = defaultdict(list)

    def error(self, kind: str, place: object) -> None:
        self.errors[kind].append(printable(place))

    def warn(self, kind: str, place: object) -> None:
        self.warnings[kind].append(printable(place))

    @contextmanager
    def reading(self, place: object) -> Iterator[None]:
        """Record a malformed entry as an error at ``place``, and go on after the block."""
        try:
            yield
        except UserError as error:
            self.error("unreadable files", error)
        except MALFORMED as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            self.error("malformed labels", f"{place}: {cause}")

    def raise_errors(self) -> None:
        if self.errors:
            raise UserError(
                "The data cannot be used.\n" + listing(self.errors, PLACES_IN_A_MESSAGE)
            )

    def warning_lines(self) -> list[str]:
        """One line for each kind of warning."""
        return [
            f"{kind[0].upper()}{kind[1:]}: {len(places):,}, such as {places[0]}"
            for kind, places in self.warnings.items()
        ]


def listing(problems: dict[str, list[str]], limit: int | None = None) -> str:
    lines = []
    for kind, places in problems.items():
        lines.append(f"{kind[0].upper()}{kind[1:]}: {len(places):,}")
        lines += [f"  {place}" for place in places[:limit]]
        if limit and len(places) > limit:
            lines.append(f"  and {len(places) - limit:,} more, which `densedet check` lists")
    return "\n".join(lines)


def printable(text: object) -> str:
    """Names from a file, with whatever a terminal would act on spelled out."""
    text = str(text)
    return text if text.isprintable() else repr(text)[1:-1]

"""Looks up the variant that a config key names."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def choose(key: str, name: str, options: Mapping[str, T]) -> T:
    if name not in options:
        raise ValueError(f"MODEL.RPSEG.{key} is {name!r}; use one of {', '.join(options)}.")
    return options[name]

"""Gives each input file a name in the output folder that no other input has."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path


def output_stems(files: Sequence[Path]) -> dict[Path, str]:
    """Each file's path from the folder that they all share, without its suffix if it can be."""
    absolute = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([path.parent for path in absolute])
    names = [path.relative_to(root) for path in absolute]
    # Some file systems take "A" and "a" for one name.
    clashes = Counter(name.with_suffix("").as_posix().casefold() for name in names)
    stems, taken = {}, set()
    for file, name in zip(files, names, strict=True):
        stem = name.with_suffix("").as_posix()
        if clashes[stem.casefold()] > 1:
            stem = name.as_posix()
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        stems[file] = stem
    return stems

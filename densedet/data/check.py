"""``densedet check``: training's validation of every split, reported in full."""

import os
from pathlib import Path

import cv2

from densedet.errors import UserError

from .config import DataOptions
from .contact_sheet import contact_sheet
from .dataset import Split, read_splits
from .discovery import find_sources
from .problems import Problems, listing, printable
from .report import class_table, round_trip_table, size_table
from .splitting import check_splits, hold_out
from .summary import Summary, count
from .validation import Record

MAX_SHEET_IMAGES = 500


def check(path: Path, sheet: Path, num_images: int, crowds: str = "auto") -> None:
    """Print the report, and save a contact sheet of ``num_images`` images.

    Raises:
        UserError: after the report, if the data has errors.
    """
    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or sheet.is_dir():
        raise UserError(f"--output is {sheet}; it must name a .jpg or .png file.")
    if not 0 <= num_images <= MAX_SHEET_IMAGES:
        raise UserError(f"--images is {num_images}; it must be from 0 to {MAX_SHEET_IMAGES}.")
    problems = Problems()
    splits, summaries, lines = read_all(path, crowds, problems)
    records = [record for split in splits for record in split.records]
    _show("\n".join(lines))
    if records:
        _show(class_table(summaries))
        _show(size_table(summaries))
        _show(round_trip_table(records))
    _show(listing(problems.warnings))
    _show(listing(problems.errors))
    if num_images:
        _save_sheet(sheet, records, list(splits[0].classes), num_images)
    num_errors, num_warnings = (
        sum(map(len, kinds.values())) for kinds in (problems.errors, problems.warnings)
    )
    if num_errors:
        raise UserError(f"The data has {count(num_errors, 'error')}, listed above.")
    print(f"Ready for training, with {count(num_warnings, 'warning')}.")


def read_all(
    path: Path, crowds: str, problems: Problems
) -> tuple[list[Split], dict[str, Summary], list[str]]:
    """Every split, the summary of each by its name, and lines that describe them."""
    found = find_sources(path)
    sources = {key or "all": found[key] for key in ("train", None, "val", "test") if key in found}
    splits, notes = read_splits(list(sources.values()), problems, crowds)
    if set(sources) == {"val", "test"}:
        problems.error("nothing to train on", f"{path} has no training split")
    if not problems.errors:
        if len(splits) == 1:
            notes.append(hold_out(splits[0], DataOptions())[2])
        notes += check_splits(splits[0], splits[1:], problems)
    summaries = {
        name: Summary.from_records(split.records, split.classes)
        for name, split in zip(sources, splits, strict=True)
    }
    if not next(iter(summaries.values())).flips_are_safe:
        notes.append("Some classes name a side, so images will not be flipped.")
    lines = [f"{name}: {sources[name]}\n  {s.describe()}" for name, s in summaries.items()]
    return splits, summaries, lines + notes


def _show(text: str) -> None:
    if text:
        print(text, end="\n\n", flush=True)


def _save_sheet(path: Path, records: list[Record], class_names: list[str], count: int) -> None:
    files = [record for record in records if os.path.isfile(record["file_name"])]
    if path.exists() and any(path.samefile(record["file_name"]) for record in files):
        raise UserError(f"{path} is one of the data set's images; give another --output.")
    if files:
        picture = contact_sheet(files, class_names, count)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imencode(path.suffix, picture)[1].tofile(path)
        print(f"Contact sheet: {printable(path)}")

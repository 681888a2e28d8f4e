"""Reads, checks, registers and loads labelled images."""

from .catalog import (
    Splits,
    check_images,
    match_classes,
    register_dataset,
    register_splits,
    register_validation,
)
from .config import DataOptions, add_data_config
from .images import IMAGE_SUFFIXES, read_image
from .loaders import build_test_loader, build_train_loader
from .mapper import Mapper
from .summary import Summary, get_records, summarize

__all__ = [
    "IMAGE_SUFFIXES",
    "DataOptions",
    "Mapper",
    "Splits",
    "Summary",
    "add_data_config",
    "build_test_loader",
    "build_train_loader",
    "check_images",
    "get_records",
    "match_classes",
    "read_image",
    "register_dataset",
    "register_splits",
    "register_validation",
    "summarize",
]

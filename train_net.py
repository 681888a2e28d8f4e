#!/usr/bin/env python
"""Train or evaluate Dense RepPoints or DSFPN. The same as ``densedet train``; see ``--help``."""

import sys

from densedet.cli import run_command
from densedet.commands import train

if __name__ == "__main__":
    sys.exit(run_command(train))

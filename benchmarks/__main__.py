"""Runs the named benchmarks, or all that need no outside data, each in a process of its own."""

import subprocess
import sys

ALL = ["ops", "forms", "models", "data mapper", "data scaling", "evaluation", "prediction_memory"]

for command in sys.argv[1:] or ALL:
    print(f"## {command}\n", flush=True)
    subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()], check=True)

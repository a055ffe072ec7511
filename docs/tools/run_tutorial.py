"""Run the tutorial's blocks in order, as a reader would, in a temporary folder.

python docs/tools/run_tutorial.py --pictures   # also replaces the tutorial's pictures
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parents[1]


def run_blocks() -> None:
    page = (DOCS / "tutorial.md").read_text("utf-8")
    _install, *blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    names = {"__name__": "tutorial"}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        elif language == "sh":
            subprocess.run(["sh", "-ec", text], check=True, env={**os.environ, "PATH": path})
        else:  # a file to save, whose first line names it
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pictures", action="store_true", help="write the pictures to docs/")
    arguments = parser.parse_args()

    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as output:
        with contextlib.chdir(output):
            run_blocks()
        for picture in Path(output).glob("*.png") if arguments.pictures else ():
            with Image.open(picture) as image:
                small = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / f"tutorial_{picture.name}", optimize=True)


if __name__ == "__main__":
    main()

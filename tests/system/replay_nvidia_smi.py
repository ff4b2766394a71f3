"""Answers as nvidia-smi did under load in the capture that $CAPTURE names."""

import csv
import os
import re
import sys
from pathlib import Path

capture = Path(os.environ["CAPTURE"]).read_text()


def section(title):
    pattern = rf"# load :: {re.escape(title)}[^\n]*\n# \$ ([^\n]*)\n#+\n(.*?)\n#####"
    return re.search(pattern, capture, re.DOTALL).groups()


if sys.argv[1] == "-q":
    print(section("query (-q)")[1])
    sys.exit()
kind, wanted = sys.argv[1].removeprefix("--").split("=")
command, output = section(kind)
names = command.split("=")[1].split()[0].split(",")
for row in csv.DictReader(output.strip().splitlines()[1:], names, skipinitialspace=True):
    print(", ".join(row[name] for name in wanted.split(",")))

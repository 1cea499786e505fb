#!/usr/bin/env python3
"""
Prints a shell script that follows the guide on standard input, as a reader would.

A block whose first line is a comment with a file's name is saved as that file. Blocks tagged "sh"
must succeed. In those tagged "console", each command must print the lines after it, in which "..."
stands for anything.
"""

import re
import shlex
import sys

print("set -e\n. /opt/common.sh")
for tag, text in re.findall(r"^```(\w*)\n(.*?)^```$", sys.stdin.read(), re.M | re.S):
    if file := re.match(r"(#|/\*) (\S+\.\w+)( \*/)?\n", text):
        print(f"printf %s {shlex.quote(text)} >{shlex.quote(file[2])}")
    elif tag == "sh":
        # As separate commands, because set -e overlooks a failure to the left of &&.
        print(text.replace(" && ", "\n"))
    elif tag == "console":
        for command, *lines in map(str.splitlines, re.split(r"^\$ ", text, flags=re.M)[1:]):
            patterns = (".*".join(map(re.escape, line.split("..."))) for line in lines)
            print(shlex.join(["eventually", "shows", command, *patterns]))

"""Parses source, round-trips JSON and counts words, with the standard library alone."""
import argparse
import ast
import collections
import json
import re

with open(argparse.__file__) as file:
    source = file.read()
for _ in range(2):
    printed = ast.unparse(ast.parse(source))
    words = collections.Counter(word.lower() for word in re.findall(r"\w+", printed))
    rows = [{"id": i, "name": str(i) * 3, "tags": [i, i / 2]} for i in range(25000)]
    rows = sorted(json.loads(json.dumps(rows)), key=lambda row: row["name"])
print(len(words), len(rows))

"""Highlights a large file. Needs pygments."""

import argparse, pygments
from pygments.lexers import PythonLexer
from pygments.formatters import HtmlFormatter
src = open(argparse.__file__).read()
for _ in range(4): pygments.highlight(src, PythonLexer(), HtmlFormatter())

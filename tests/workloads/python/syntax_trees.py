"""Parses large files and writes them out again."""

import ast, argparse, typing
for m in (argparse, typing) * 4: ast.unparse(ast.parse(open(m.__file__).read()))

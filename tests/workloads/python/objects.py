"""Builds, writes, reads and sorts small objects."""

import json
class Order:
    def __init__(s, n): s.id = n; s.name = f"order {n}"; s.tags = [n, str(n)]
def main():
    for r in range(12):
        orders = [Order(n) for n in range(20000)]
        text = json.dumps([o.__dict__ for o in orders])
        sorted(json.loads(text), key=lambda d: d["name"])
main()

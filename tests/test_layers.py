"""No import runs back up: docs/architecture.md lists the packages from the top down."""

import ast
import re

from tests.support import PROJECT


def test_a_package_imports_only_from_those_below_it():
    table = (PROJECT / "docs/architecture.md").read_text("utf-8").partition("## The code")[2]
    rows = re.findall(r"(?m)^\| (`.*?) \|", table)
    depth = {name: row for row, cell in enumerate(rows) for name in re.findall(r"`(\w+)", cell)}
    source, upward = PROJECT / "src/h2ce", []
    for path in source.rglob("*.py"):
        own = path.relative_to(source).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())) if not own.startswith("__") else ():
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "h2ce":
                other = f"{node.module}.".split(".")[1]
                if other != own and depth.get(other, -1) <= depth[own]:
                    upward.append(f"{path.relative_to(source)} imports {node.module}")
    assert not upward

"""Rules for the code that ruff and import-linter cannot check."""

import ast

from tests.support.home import ROOT

SOURCE = ROOT / "src/moorage"


def places(folder, is_wrong):
    """Return the file and line of each piece of syntax in a folder that breaks a rule."""
    return [
        f"{path.relative_to(folder).as_posix()}:{node.lineno}"
        for path in sorted(folder.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if is_wrong(node)
    ]


def branches_on_the_system(node):
    is_branch = isinstance(node, ast.If | ast.IfExp)
    return is_branch and any(name in ast.unparse(node.test) for name in ("sys.platform", "os.name"))


def is_condition(node):
    if isinstance(node, ast.Name):
        return node.id.startswith(("is_", "has_"))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "bool")


def multiplies_by_a_condition(node):
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    return is_product and (is_condition(node.left) or is_condition(node.right))


def test_only_the_platform_package_branches_on_the_operating_system():
    branches = places(SOURCE, branches_on_the_system)
    assert branches
    assert [place for place in branches if not place.startswith("platform/")] == []


def test_nothing_is_multiplied_by_a_condition():
    for folder in (SOURCE, ROOT / "benchmarks", ROOT / "tests"):
        assert places(folder, multiplies_by_a_condition) == []

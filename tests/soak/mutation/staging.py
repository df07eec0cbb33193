"""Lays out a copy of the domain and its tests for mutmut, which changes only undecorated functions."""

import ast
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[3]
MODULES = ("merge", "gate", "floor", "compaction", "expiry", "policy")
SETTINGS = """
[tool.mutmut]
source_paths = ["src"]
only_mutate = {paths}
use_git_change_detection = false
# The time limit that counts is the one on CPU, which a busy machine does not shorten.
timeout_constant = 30.0

[tool.pytest.ini_options]
pythonpath = ["tests"]
addopts = "-p cpu_limit -p no:cacheprovider --import-mode=importlib --assert=plain --tb=no"
"""


def stage(folder, modules):
    domain = folder / "src/ebbtide/domain"
    shutil.copytree(ROOT / "libs/ebbtide/domain", domain, ignore=shutil.ignore_patterns("__pycache__"))
    (domain.parent / "__init__.py").touch()
    (folder / "tests").mkdir()
    shutil.copy(ROOT / "tests/soak/mutation/cpu_limit.py", folder / "tests")
    for module in modules:
        path = domain / f"{module}.py"
        path.write_text(exposed(path.read_text()))
        shutil.copy(ROOT / f"tests/unit/domain/test_{module}.py", folder / "tests")
    paths = [f"src/ebbtide/domain/{module}.py" for module in modules]
    (folder / "pyproject.toml").write_text(SETTINGS.format(paths=paths))


def exposed(source):
    """Return the same program with its numeric constants written out and its properties undecorated."""
    return ast.unparse(_Exposer().visit(ast.parse(source)))


class _Exposer(ast.NodeTransformer):
    def visit_Module(self, node):
        self.constants = {
            each.targets[0].id: each.value
            for each in node.body
            if isinstance(each, ast.Assign)
            and isinstance(each.targets[0], ast.Name)
            and _is_number(each.value)
        }
        return self.generic_visit(node)

    def visit_Name(self, node):
        return self.constants.get(node.id, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Expr(self, node):
        # Unparsed, an attribute's docstring loses the triple quotes by which mutmut knows to leave it alone.
        return ast.Pass() if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_FunctionDef(self, node):
        self.generic_visit(node)
        if [ast.unparse(each) for each in node.decorator_list] != ["property"]:
            return node
        name = node.name
        node.name, node.decorator_list = f"get_{name}", []
        return [node, *ast.parse(f"{name} = property({node.name})").body]


def _is_number(node):
    if isinstance(node, ast.BinOp):
        return _is_number(node.left) and _is_number(node.right)
    if isinstance(node, ast.UnaryOp):
        return _is_number(node.operand)
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float)

"""Lays out a copy of the library in which mutmut has written every mutant beside its original."""

import ast
import shutil
from difflib import unified_diff
from pathlib import Path

from mutmut.mutation.file_mutation import mutate_file_contents
from mutmut.utils.format_utils import orig_function_and_class_names_from_key

from tests.soak.mutation.survivors import Mutation

ROOT = Path(__file__).parents[3]
_MUTATED = {
    "domain": "merge gate floor compaction expiry policy destruction leftovers positions ages packs clean_up "
    "table_rows",
    "deletion": "executions facts gate holds labels nominees overwrites packs part_files quarantine "
    "renumbered source_rows streams table_rows tables tail tail_gate tombstones trials versions",
    "history": "agreement",
    "markers": "position",
    "archive": "trail tombstones",
}
_TESTED_TOGETHER = {
    "deletion.holds": "deletion.executions deletion.packs deletion.part_files deletion.quarantine",
    "deletion.tail_gate": "deletion.tail",
}
"""The tests of each of these go through the modules that use it."""
MODULES = tuple(f"{package}.{name}" for package, names in _MUTATED.items() for name in names.split())


def tests_of(module):
    also = [helper for helper, users in _TESTED_TOGETHER.items() if module in users.split()]
    return tuple(ROOT / f"tests/unit/{each.replace('.', '/test_')}.py" for each in (module, *also))


def stage(folder, modules):
    """Return what each mutant changes, by its name. mutmut reads settings from the current folder."""
    shutil.copytree(ROOT / "libs/ebbtide", folder / "ebbtide")
    (folder / "pyproject.toml").write_text('[tool.mutmut]\nsource_paths = ["ebbtide"]\n')
    mutants = {}
    for module in modules:
        path = folder / f"ebbtide/{module.replace('.', '/')}.py"
        mutated = mutate_file_contents(str(path), exposed(path.read_text()))
        path.write_text(mutated.code)
        lines, spans = mutated.code.splitlines(), mutated.line_span_by_function_name
        for name in mutated.mutant_names:
            function, owner = orig_function_and_class_names_from_key(name)
            original, changed = (
                [
                    line.replace(each, function).strip()
                    for line in lines[spans[each].start - 1 : spans[each].end]
                ]
                for each in (name.partition("__mutmut_")[0] + "__mutmut_orig", name)
            )
            difference = list(unified_diff(list(filter(None, original)), list(filter(None, changed)), n=0))[
                2:
            ]
            mutants[f"ebbtide.{module}.{name}"] = Mutation(
                ".".join(filter(None, (module, owner, function))),
                *(" ".join(line[1:] for line in difference if line[0] == sign) for sign in "-+"),
            )
    return mutants


def exposed(source):
    """Return the same program with numeric constants written out, properties undecorated, steps assigned."""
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
        if isinstance(node.value, ast.Constant):
            return ast.Pass()
        self.generic_visit(node)
        # mutmut leaves out no statement, but it does turn `_ = await check()` into `_ = None`.
        if (step := ast.unparse(node)).startswith(("await ", "check_")):
            return ast.parse(f"_ = {step}").body
        return node

    def visit_FunctionDef(self, node):
        # mutmut changes no property.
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

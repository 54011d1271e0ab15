"""The package's layout: what it imports, in which direction, and what it exports."""

import ast
import graphlib
import inspect
import subprocess
import sys
import typing
from collections import Counter
from pathlib import Path

import jaxstrat as js

PACKAGE = Path(js.__file__).parent
LAYERS = """_version _base _jax _numerics _input models solvers weighting inference _problems
_results _fitting simulation tables frames plot planning cli __main__ __init__""".split()  # noqa: SIM905
FRAMES = ["_table", "_files", "_formula", "_sampling", "_answers", "_metrics"]
HEAVY = ("pandas", "sklearn", "matplotlib", "formulaic")


def test_importing_the_package_leaves_the_heavy_libraries_for_first_use():
    script = f"""
import sys, jaxstrat as js, jaxstrat.cli
js.plot
print([name for name in {HEAVY} if name in sys.modules])
js.fit_formula
print([name for name in {HEAVY} if name in sys.modules])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["[]", "['pandas', 'formulaic']"]


def imports():
    """Each module of the package, and those of the package that it imports, wherever in it."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, module
                for inner in (f"{node.module}.{alias.name}" for alias in node.names):
                    is_module = inner in paths or f"{inner}.__init__" in paths
                    found.add(inner if is_module else node.module)
        own = {name for name in found if name.split(".")[0] == "jaxstrat"}
        graph[module] = {name if name in paths else f"{name}.__init__" for name in own}
    return graph


def test_each_part_imports_only_from_those_before_it_and_there_is_no_circle():
    graph = imports()
    assert {module.split(".")[1] for module in graph} == set(LAYERS)
    for module, imported in graph.items():
        for other in imported:
            assert LAYERS.index(other.split(".")[1]) <= LAYERS.index(module.split(".")[1]), module
    graphlib.TopologicalSorter(graph).prepare()


def test_each_folder_of_frames_imports_only_from_those_before_it():
    def place(module):
        """The files beside the folders come after all of them."""
        part = module.split(".")[2]
        return FRAMES.index(part) if part in FRAMES else len(FRAMES)

    assert {path.parent.name for path in PACKAGE.glob("frames/*/*.py")} == set(FRAMES)
    for module, imported in imports().items():
        for other in imported:
            if module.startswith("jaxstrat.frames.") and other.startswith("jaxstrat.frames."):
                assert place(other) <= place(module), (module, other)


def test_no_folder_holds_more_than_18_files():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 18} == {}


def test_every_tolerance_has_a_name():
    """A very small or large float stands only in a module's constant, or as an option's default."""
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for function in (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)):
            for node in ast.walk(function):
                if isinstance(node, ast.Constant) and type(node.value) is float and node.value:
                    assert 0.001 <= node.value < 1000, f"{path.name}, line {node.lineno}"


def test_every_type_that_a_public_function_returns_is_exported():
    spaces = js, js.models, js.planning, js.tables, js.weighting, js.solvers, js.inference
    public = [getattr(space, name) for space in spaces for name in space.__all__]
    methods = [
        getattr(member, "fget", member)
        for cls in filter(inspect.isclass, public)
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_")
    ]

    def classes(hint):
        yield from [hint] if inspect.isclass(hint) else []
        for inner in typing.get_args(hint):
            yield from classes(inner)

    for function in filter(inspect.isroutine, public + methods):
        for cls in classes(getattr(function, "__annotations__", {}).get("return")):
            assert not cls.__module__.startswith("jaxstrat") or cls in public, function

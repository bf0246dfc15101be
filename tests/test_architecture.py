import ast
import graphlib
import re

from tests.support import ROOT

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "fs_spark").rglob("*.py")
}


def iter_imports(module):
    """Yield the modules that `module` imports, including inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_follow_the_documented_layer_order():
    rows = re.findall(r"^\| ((?:`\w+/?`(?:, )?)+) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    layer_by_package = {name: index for index, row in enumerate(rows) for name in re.findall(r"\w+", row)}
    upward_imports = []
    for module in (module for module in SOURCES if module not in ("fs_spark", "fs_spark.__main__")):
        package = module.split(".")[1]
        targets = {name.split(".")[1] for name in iter_imports(module) if name.startswith("fs_spark.")} - {package}
        upward_imports += [
            (module, target) for target in targets if layer_by_package[target] <= layer_by_package[package]
        ]
    assert upward_imports == []


def test_there_are_no_import_cycles():
    graph = {module: set(iter_imports(module)) & SOURCES.keys() for module in SOURCES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_only_the_engine_and_the_spark_ml_adapter_import_pyspark():
    importers = {module for module in SOURCES if any(name.startswith("pyspark") for name in iter_imports(module))}
    assert {module for module in importers if not module.startswith("fs_spark.engine.")} == {"fs_spark.ml.spark"}

import ast
import subprocess
import sys
from pathlib import Path

import jaxtree

# Each layer may import only from its own part and from the layers after it.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"saving"},
    {"sklearn", "plot", "datasets"},
    {"mining"},
    {"kernels"},
    {"fitting"},
    {"bayes"},
    {"storage"},
    {"results"},
    {"models"},
    {"emissions", "transitions"},
    {"parts"},
    {"inference"},
    {"packing"},
    {"formats"},
    {"trees"},
    {"compilation_cache"},
    {"files"},
    {"errors"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    package = Path(jaxtree.__file__).parent
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = file.relative_to(package).parts[0].removesuffix(".py")
        for module in imported_modules(file):
            top, _, rest = module.partition(".")
            assert not module.startswith("jax._src"), file
            if top == "jaxtree" and own != "cli":
                part = rest.partition(".")[0]
                assert part == own or DEPTH[part] > DEPTH[own], f"{file} imports {module}"


def test_importing_changes_no_setting_and_loads_no_extra():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxtree as jt
jt.PSTMM, jt.fit_em, jt.fit_nuts, jt.load, jt.read, jt.kernels, jt.find_patterns
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"sklearn", "matplotlib", "arviz"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

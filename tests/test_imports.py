import subprocess
import sys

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

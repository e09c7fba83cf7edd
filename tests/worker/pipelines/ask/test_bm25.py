import subprocess
import sys

from tests.needs import ROOT


def test_a_worker_leaves_an_installed_jax_alone(tmp_path):
    """Starting JAX would take most of the GPU's memory."""
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX was imported')")
    program = f"""
import importlib.util, sys
sys.path.insert(0, {str(tmp_path)!r})
import reelmill.worker.pipelines.pipeline
assert "bm25s" in sys.modules and importlib.util.find_spec("jax")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

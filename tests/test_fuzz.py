import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory")
@pytest.mark.parametrize("rounds", [15, pytest.param(100, marks=pytest.mark.sweep)])
def test_mangled_files_give_only_our_own_errors(rounds):
    result = subprocess.run([sys.executable, ROOT / "tests/fuzz.py", str(rounds)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")

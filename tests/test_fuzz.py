import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory")
def test_mangled_files_give_only_our_own_errors():
    result = subprocess.run([sys.executable, ROOT / "tests/fuzz.py", "60"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")

import os
import re
import subprocess
import sys

import sentence_search


def test_without_the_hub_the_demo_says_so_and_still_runs(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    query = "patched the punctured tyre of a bicycle"
    done = subprocess.run(
        [sys.executable, sentence_search.__file__, query],
        env=offline,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith("Cannot download")
    assert done.stdout.count(query) == 4
    assert float(re.search(r"difference from ONNX Runtime: (\S+)", done.stdout)[1]) < 1e-4

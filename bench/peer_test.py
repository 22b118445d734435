"""The test that a general reducer is given. It also logs when each failing candidate came, and its size.

usage: python peer_test.py LOG EXIT_STATUS WORDS FILE
"""

import os
import subprocess
import sys
import tempfile
import time

log, status, words, file = sys.argv[1:]
with open(file, "rb") as opened:
    text = opened.read()
try:
    compile(text, file, "exec")  # so that most broken candidates cost no import of Triton
except (SyntaxError, ValueError):
    sys.exit(1)
with tempfile.TemporaryDirectory() as folder:
    env = {**os.environ, "TRITON_CACHE_DIR": folder}
    result = subprocess.run([sys.executable, "-X", "faulthandler", file], env=env, capture_output=True, timeout=60)
if result.returncode != int(status) or words.encode() not in result.stderr:
    sys.exit(1)
with open(os.path.join(log, f"{time.monotonic()}.py"), "wb") as kept:
    kept.write(text)

"""A small CMake project with both of Triton's layouts, whose `triton` hands over to a real wheel."""

SETUP = """\
import os, shutil, subprocess
from pathlib import Path
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

here = Path(__file__).resolve().parent
at_root = (here / "CMakeLists.txt").exists()
root = here if at_root else here.parent
if not at_root:
    link = here / "triton/backends/nvidia"
    link.unlink(missing_ok=True)
    link.symlink_to(root / "third_party/nvidia/backend")

class Build(build_ext):
    def run(self):
        output = Path(self.build_lib, "triton/_C").resolve()
        folder = here / "build/cmake.linux"
        flags = [f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}", f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}"]
        subprocess.check_call(["cmake", "-GNinja", "-S", root, "-B", folder, *flags])
        subprocess.check_call(["cmake", "--build", folder, "-j" + os.getenv("MAX_JOBS", "1")])

setup(
    name="triton",
    version="1.0",
    packages=["triton", "triton.backends", "triton.backends.nvidia"],
    package_dir={"": "python", "triton.backends.nvidia": "third_party/nvidia/backend"} if at_root else {},
    entry_points={"triton.backends": ["nvidia = triton.backends.nvidia"]},
    ext_modules=[Extension("triton", [])],
    cmdclass={"build_ext": Build},
)
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools>=70.1"]\nbuild-backend = "setuptools.build_meta"\n'
CMAKE = "cmake_minimum_required(VERSION 3.18)\nproject(t C)\nadd_library(choice SHARED lib/choice.c lib/steady.c)\n"
HAND_OVER = """\
import ctypes, os, runpy, sys
here = os.path.dirname(__file__)
native = ctypes.CDLL(here + "/_C/libchoice.so").choice()
python = runpy.run_path(here + "/backends/nvidia/compiler.py")["CHOICE"]
sys.path.insert(0, {wheels}[native + python])
del sys.modules["triton"]
import triton
"""
COMPILER = "third_party/nvidia/backend/compiler.py"


def native(choice):
    return {"lib/choice.c": f"int choice(void) {{ return {choice}; }}\n"}

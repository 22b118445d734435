"""A user's program that changes files in every way. It prints, as JSON, the error of each step, or null.

It runs in the `work` folder of test_methods.py. Each step also checks that it can read back what it did.
"""

import json
import mmap
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

TOP = Path.cwd().parent
CHANGES, HARMLESS = [], []


def write(path):
    Path(path).write_text("garbage")
    assert Path(path).read_text() == "garbage"


@CHANGES.append
def overwrite():
    write("overwritten")


@CHANGES.append
def append():
    with open("appended", "a") as file:
        file.write(" and garbage")
    assert Path("appended").read_text() == "precious and garbage"


@CHANGES.append
def truncate():
    os.truncate("truncated", 0)


@CHANGES.append
def rename():
    os.rename("renamed", "new name")


@CHANGES.append
def rename_a_folder():
    Path("moved").rename("moved.old")
    assert Path("moved.old/file").read_text() == "precious" and not os.path.exists("moved")


@CHANGES.append
def replace_with_a_temporary_file():
    with tempfile.NamedTemporaryFile(delete=False) as file:
        os.replace(file.name, TOP / "disk/replaced")


@CHANGES.append
def unlink():
    os.unlink("removed")
    assert not os.path.exists("removed")


@CHANGES.append
def remove_a_tree():
    shutil.rmtree("tree")
    os.mkdir("tree")
    assert os.listdir("tree") == []


@CHANGES.append
def change_a_mode():
    os.chmod("closed", 0)


@CHANGES.append
def change_a_time():
    os.utime("touched", (0, 0))


@CHANGES.append
def make_a_closed_folder():
    os.makedirs("new/inner")
    os.chmod("new", 0)


@CHANGES.append
def write_through_a_hard_link():
    os.link("linked", "second name")
    write("second name")


@CHANGES.append
def write_through_a_symbolic_link():
    link = Path(tempfile.mkdtemp(), "link")
    link.symlink_to(TOP / "elsewhere/file")
    write(link)


@CHANGES.append
def write_to_mapped_memory():
    with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:7] = b"garbage"


@CHANGES.append
def write_at_home():
    (Path.home() / ".library").mkdir()
    write(Path.home() / ".library/timings")


@CHANGES.append
def write_on_another_disk():
    write(TOP / "disk/file")


@CHANGES.append
def write_on_a_disk_within_it():
    write(TOP / "disk/inner, with: a name/file")


@CHANGES.append
def write_a_colleagues_file():
    write("team/theirs")
    write("team/new")


@CHANGES.append
def write_with_sqlite():
    with sqlite3.connect("results.db") as database:
        database.execute("insert into timings values (0)")
        assert database.execute("select count(*) from timings").fetchone() == (1,)


@CHANGES.append
def write_from_a_shell():
    subprocess.run("echo garbage > shell && rm shell", shell=True, check=True)


@CHANGES.append
def write_from_another_python():
    subprocess.run([sys.executable, "-c", "open('child', 'w').write('garbage')"], check=True)


@CHANGES.append
def write_from_an_isolated_python():
    subprocess.run([sys.executable, "-I", "-c", "open('isolated', 'w').write('garbage')"], check=True)


@HARMLESS.append
def keep_its_user():
    assert f"{os.getuid()} {os.getgid()}" == sys.argv[1]


@HARMLESS.append
def read():
    assert (TOP / "disk/inner, with: a name/kept").read_text() == "precious"
    assert sqlite3.connect("file:results.db?mode=ro", uri=True).execute("select 1 from timings limit 0")


@HARMLESS.append
def use_temporary_files():
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/inner")
        write(f"{folder}/inner/file")
        os.replace(f"{folder}/inner/file", f"{folder}/file")
    with tempfile.TemporaryFile() as file, open(os.devnull, "w") as nothing:
        file.write(b"garbage")
        nothing.write("garbage")


@HARMLESS.append
def meet_the_usual_errors():
    os.makedirs(TOP / "elsewhere", exist_ok=True)
    Path("missing").unlink(missing_ok=True)


@HARMLESS.append
def use_several_processes():
    context = multiprocessing.get_context("fork")
    number = context.Value("i", 1)  # in /dev/shm, with a semaphore
    with context.Manager() as manager:  # behind a Unix socket
        assert manager.list([number.value])[0] == 1


def error_of(step):
    try:
        step()
    except Exception as error:
        return repr(error)
    return None


if __name__ == "__main__":
    groups = {"changes": CHANGES, "harmless": HARMLESS}
    print(json.dumps({name: {step.__name__: error_of(step) for step in steps} for name, steps in groups.items()}))

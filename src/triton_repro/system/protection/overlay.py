"""Gives this process a private view of all files, in which it can write without changing the real ones.

The view is built in a mount namespace, which no other process sees and which ends with the program. Each folder is
shown through an overlay: reads come from the real folder, and writes go to a *layer* of ours. What cannot have an
overlay is shown read-only.

An overlay does not reach into the mounts beneath its folder, so each of those gets its own. In a user namespace,
Linux also refuses an overlay of any folder that has a mount beneath it. Such a folder is shown entry by entry.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat

from triton_repro.system.protection.linux import Mount, call, is_within, mount_of, read_mounts
from triton_repro.system.protection.stand_ins import StandIns, copy_attributes, find_foreign

# Each layer is a folder that holds these two.
PLACE = "place"  # a link to the real folder
CHANGES = "changes"  # what the program wrote there

# From linux/sched.h and linux/mount.h.
_NEW_MOUNTS = 0x20000
_NEW_USER = 0x10000000
_READ_ONLY = 0x1
_REMOUNT = 0x20
_BIND = 0x1000
_RECURSIVE = 0x4000
_PRIVATE = 0x40000
_DETACH = 0x2
_FLAGS_TO_KEEP = {"nosuid": 0x2, "nodev": 0x4, "noexec": 0x8}

_WITHOUT_FILES = ("proc", "sysfs", "devpts", "mqueue", "hugetlbfs")
# Devices and sockets do not work through an overlay. Those of the last two look up the names of users and hosts.
_SYSTEM_FOLDERS = ("/dev", "/run", "/var/lib/sss")
_SHARED_MEMORY = "/dev/shm"
_OUT_OF_REACH = (errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.ENOTCONN, errno.ESTALE)
_EVERY_ID = 2**32 - 1


def enter(store: str, memory: int | None, own_folders: list[str], command: list[str]) -> int:
    """Move this process into the view, and return a descriptor of the folder of its layers.

    Raises OSError if the machine does not allow it. This process is then unfit to run the program.
    """
    working_folder = os.getcwd()
    home = os.path.realpath(os.path.expanduser("~"))
    temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
    must_be_writable = [folder for folder in (working_folder, temporary) if os.access(folder, os.W_OK)]
    foreign = [] if os.geteuid() == 0 else find_foreign([working_folder, home], [*command, temporary])

    is_privileged = _enter_namespaces()
    _mount(None, "/", flags=_RECURSIVE | _PRIVATE)  # from here on, no mount of ours shows outside
    view = _View(store, memory, read_mounts(), [working_folder, home, temporary], is_privileged=is_privileged)
    for path in foreign:
        view.stand_ins.add(path)
    view.show("/")
    for folder in own_folders:
        _mount(folder, view.path_of(folder), flags=_BIND)
    layers = os.open(view.layers, os.O_RDONLY)

    os.chdir(view.path_of("/"))
    call("pivot_root", ".", ".")
    call("umount2", ".", _DETACH)  # the old root
    os.chdir(working_folder)
    for folder in must_be_writable:
        if not os.access(folder, os.W_OK):
            raise OSError(errno.EROFS, f"{folder} cannot have one")
    return layers


def _enter_namespaces() -> bool:
    """Gain the right to mount, and keep our user and group. Return whether we are the machine's own root."""
    with contextlib.suppress(PermissionError):
        call("unshare", _NEW_MOUNTS)
        return _known_ids("uid_map") == [(0, _EVERY_ID)]
    user = os.geteuid()
    group = os.getegid()
    if user == 0:
        _enter_with_every_id()
    else:
        call("unshare", _NEW_USER | _NEW_MOUNTS)
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{user} {user} 1")
        _write("/proc/self/gid_map", f"{group} {group} 1")
    return False


def _enter_with_every_id() -> None:
    """Let a container's root keep its rights over other users' files. Only a process outside can grant that."""
    launcher = os.getpid()
    wait, go_on = os.pipe()
    helper = os.fork()
    if helper == 0:
        try:
            os.close(go_on)
            os.read(wait, 1)
            for name in ("uid_map", "gid_map"):
                lines = [f"{first} {first} {count}\n" for first, count in _known_ids(name)]
                _write(f"/proc/{launcher}/{name}", "".join(lines))
            os._exit(0)
        finally:
            os._exit(1)
    call("unshare", _NEW_USER | _NEW_MOUNTS)
    os.close(go_on)
    if os.waitpid(helper, 0)[1] != 0:
        raise OSError(errno.EPERM, "a user namespace cannot be given its users")


def _known_ids(name: str) -> list[tuple[int, int]]:
    """Return the first id and the length of each range in one of this process's maps."""
    with open(f"/proc/self/{name}") as file:
        return [(int(first), int(count)) for first, _, count in map(str.split, file)]


class _View:
    """The tree that becomes the program's root. Every path that its methods take is a real one."""

    def __init__(
        self, store: str, memory: int | None, mounts: dict[str, Mount], user_folders: list[str], *, is_privileged: bool
    ) -> None:
        self._mounts = mounts
        self._user_folders = user_folders
        # Only the machine's root may rename a folder in an overlay, or change a file's mode without a copy.
        self._options = "redirect_dir=on,metacopy=on" if is_privileged else "userxattr"
        self._layer_count = 0
        self.layers = os.path.join(store, "layers")
        os.mkdir(self.layers)
        if memory:
            _mount("tmpfs", self.layers, "tmpfs", options=f"size={memory},mode=700")
        # Linux refuses an overlay of two folders of which one holds the other, so these need a disk of their own.
        stage = os.path.join(store, "stage")
        os.mkdir(stage)
        _mount("tmpfs", stage, "tmpfs", options="mode=700")
        self.stand_ins = StandIns(os.path.join(stage, "stand-ins"))
        self._root = os.path.join(stage, "root")
        os.mkdir(self._root)

    def path_of(self, path: str) -> str:
        return self._root + path

    def show(self, path: str) -> None:
        """Put `path` and all beneath it into the view, in such a way that no write reaches the real files."""
        try:
            facts = os.lstat(path)
            inner = self._show_alone(path, facts)
        except OSError as error:
            if error.errno in _OUT_OF_REACH and not os.path.lexists(path):  # so it is for the program too
                return
            raise
        for each in _outermost(inner):
            self.show(each)

    def _show_alone(self, path: str, facts: os.stat_result) -> list[str]:
        """Mount something at `path`, and return the paths beneath it that must still be shown."""
        mount = mount_of(path, self._mounts)
        if stat.S_ISLNK(facts.st_mode):
            return []
        if mount.file_system in _WITHOUT_FILES:
            _mount(path, self.path_of(path), flags=_BIND | _RECURSIVE)
            return []
        if path == _SHARED_MEMORY:
            return self._show_shared_memory()
        inner = _beneath(path, [*self._mounts, *_SYSTEM_FOLDERS, _SHARED_MEMORY])
        is_for_writing = "ro" not in mount.options and mount.file_system != "autofs" and path not in _SYSTEM_FOLDERS
        if is_for_writing and stat.S_ISDIR(facts.st_mode) and os.access(path, os.X_OK):
            copies = self.stand_ins.path_of(path)
            if self._overlay(path, facts, [copies, path] if os.path.exists(copies) else [path]):
                return inner
            if inner and os.access(path, os.R_OK | os.W_OK) and self.stand_ins.add(path):
                entries = self._copy_entries(path)
                if self._overlay(path, facts, [copies]):
                    return entries
            if inner and os.access(path, os.R_OK):
                inner += [entry.path for entry in os.scandir(path) if entry.is_dir(follow_symlinks=False)]
        self._show_read_only(path, mount)
        return inner + _beneath(path, self._user_folders)

    def _overlay(self, path: str, facts: os.stat_result, sources: list[str]) -> bool:
        """Show the sum of `sources` at `path`, with a new layer for writes. Return whether Linux allows it."""
        self._layer_count += 1
        layer = os.path.join(self.layers, str(self._layer_count))
        changes = os.path.join(layer, CHANGES)
        work = os.path.join(layer, "work")
        for folder in (layer, changes, work):
            os.mkdir(folder)
        copy_attributes(path, facts, changes)
        # A path may hold the commas and colons that divide the options, so each goes by a descriptor.
        descriptors = [os.open(folder, os.O_PATH) for folder in (changes, work, *sources)]
        upper, scratch, *lower = (f"/proc/self/fd/{descriptor}" for descriptor in descriptors)
        options = f"upperdir={upper},workdir={scratch},lowerdir={':'.join(lower)},{self._options}"
        try:
            # Without `volatile`, which came with Linux 5.10, the program's end waits until the whole disk is synced.
            for attempt in (f"{options},volatile", options):
                with contextlib.suppress(OSError):
                    _mount("overlay", self.path_of(path), "overlay", options=attempt)
                    os.symlink(path, os.path.join(layer, PLACE))
                    return True
            return False
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _copy_entries(self, folder: str) -> list[str]:
        """Fill the stand-in of a folder. Return the entries that are only places to mount on."""
        places = []
        for entry in os.scandir(folder):
            is_copied = entry.is_file(follow_symlinks=False) and self.stand_ins.add(entry.path)
            if not is_copied:
                _make_place(entry, self.stand_ins.path_of(entry.path))
                places.append(entry.path)
        return places

    def _show_shared_memory(self) -> list[str]:
        """Give the program a /dev/shm of its own. Before glibc 2.34, semaphores do not work in an overlay."""
        real = os.statvfs(_SHARED_MEMORY)
        _mount("tmpfs", self.path_of(_SHARED_MEMORY), "tmpfs", options=f"size={real.f_blocks * real.f_frsize}")
        entries = list(os.scandir(_SHARED_MEMORY))
        for entry in entries:
            _make_place(entry, self.path_of(entry.path))
        return [entry.path for entry in entries]

    def _show_read_only(self, path: str, mount: Mount) -> None:
        """Show `path` as it is, but read-only. The mounts beneath it stay writable until they are shown too."""
        kept = sum(_FLAGS_TO_KEEP.get(option, 0) for option in mount.options)
        _mount(path, self.path_of(path), flags=_BIND | _RECURSIVE)
        _mount(None, self.path_of(path), flags=_REMOUNT | _BIND | _READ_ONLY | kept)


def _make_place(entry: os.DirEntry[str], path: str) -> None:
    """Make an empty file or folder on which `entry` can be mounted. A link is copied."""
    with contextlib.suppress(FileExistsError, FileNotFoundError):
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), path)
        elif entry.is_dir():
            os.mkdir(path)
        else:
            os.mknod(path)


def _beneath(folder: str, paths: list[str]) -> list[str]:
    return [path for path in paths if path != folder and is_within(path, folder)]


def _outermost(paths: list[str]) -> list[str]:
    """Leave out each path that is within another."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not (kept and is_within(path, kept[-1])):
            kept.append(path)
    return kept


def _mount(source: str | None, target: str, file_system: str | None = None, flags: int = 0, options: str = "") -> None:
    call("mount", source, target, file_system, flags, options or None)


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)

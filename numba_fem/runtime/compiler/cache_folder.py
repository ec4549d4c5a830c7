"""Where the kernel cache lies. It holds machine code, so no other user may be able to change or replace it.

Windows has no owners and modes to check. There, the default folder is in the user's profile, which is private.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.system import IS_WINDOWS

_WRITEABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_WAY_OUT = "set NUMBA_FEM_CACHE to a folder of your own"


def is_chosen() -> bool:
    """Whether the user named the folder, which may then have other uses."""
    return bool(os.environ.get("NUMBA_FEM_CACHE"))


def location() -> Path:
    folder = Path(os.path.expanduser(os.environ["NUMBA_FEM_CACHE"])) if is_chosen() else _default_location()
    if str(folder).startswith("~") or "~" in folder.parts:
        raise InputError(f"the ~ in {folder} stands for no home folder: {_WAY_OUT}")
    return folder


def _default_location() -> Path:
    with suppress(RuntimeError):
        folder = platformdirs.user_cache_path("numba-fem", appauthor=False)
        if folder.is_absolute():
            return folder
    raise InputError(f"this user has no home folder: {_WAY_OUT}")


def is_private(status: os.stat_result) -> bool:
    return IS_WINDOWS or (status.st_uid == os.geteuid() and not status.st_mode & _WRITEABLE_BY_OTHERS)


def require_safe(folder: Path) -> None:
    """Refuses a folder that another user could write to or swap. It need not exist yet."""
    if IS_WINDOWS:
        return
    owners = os.geteuid(), 0, os.stat("/").st_uid  # a container may show root under another number
    own = folder.stat() if os.path.lexists(folder) else None
    for place, status in _on_the_way_to(folder):
        is_own = own is not None and os.path.samestat(status, own)
        if status.st_uid not in owners or (is_own and status.st_uid != os.geteuid()):
            raise InputError(f"{place} belongs to another user: {_WAY_OUT}")
        if stat.S_ISLNK(status.st_mode):
            continue
        if not stat.S_ISDIR(status.st_mode):
            raise InputError(f"{place} is not a folder: {_WAY_OUT}")
        # The default folder is made private before its use. In a sticky one above it, only an owner can rename.
        is_harmless = not is_chosen() if is_own else status.st_mode & stat.S_ISVTX
        if _others_can_write(place, status) and not is_harmless:
            raise InputError(f"other users can write to {place}: take that away with chmod go-w, or {_WAY_OUT}")


def _others_can_write(folder: Path, status: os.stat_result) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    if status.st_mode & _WRITEABLE_BY_OTHERS != stat.S_IWGRP:
        return bool(status.st_mode & stat.S_IWOTH)
    return not _is_users_own_group(status.st_gid) or _may_have_an_access_list(folder)


def _is_users_own_group(number: int) -> bool:
    """Root's never is: some container platforms put every user in it."""
    import grp
    import pwd

    try:
        user = pwd.getpwuid(os.geteuid())
        group = grp.getgrgid(number)
    except KeyError:
        return False
    is_named_for_user = number == user.pw_gid != 0 and group.gr_name == user.pw_name
    return is_named_for_user and set(group.gr_mem) <= {user.pw_name}


def _may_have_an_access_list(folder: Path) -> bool:
    """The group's permissions then stand for those of every user on the list."""
    with suppress(AttributeError, OSError):
        return any("acl" in name for name in os.listxattr(folder))
    return True


def make(folder: Path) -> None:
    """Makes a folder and its missing parents, all private whatever the umask."""
    for place in reversed([folder, *folder.parents]):
        if not place.exists():
            with suppress(FileExistsError):
                place.mkdir(stat.S_IRWXU)
                place.chmod(stat.S_IRWXU)


def _on_the_way_to(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Each existing folder and link that its name passes through."""
    if not folder.is_absolute():
        with suppress(PermissionError):  # a process may work in a folder that it could not enter from above
            yield from _on_the_way_to(Path.cwd())
    for place in reversed([folder, *folder.parents]):
        try:
            status = place.lstat()
        except FileNotFoundError:
            return
        yield place, status
        if stat.S_ISLNK(status.st_mode):
            place.stat()  # which fails for a broken link, and for a loop
            yield from _on_the_way_to(place.parent / place.readlink())

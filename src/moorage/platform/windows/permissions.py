"""Private files on Windows, which has an access control list (ACL) for each file instead of a mode."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import ntsecuritycon
import win32api
import win32security

from moorage.platform.windows.errors import as_os_errors

_ACL = win32security.DACL_SECURITY_INFORMATION
# The system and its administrators can read anything anyway. The other two stand for a file's owner.
_TRUSTED = ("S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4")
_READING_OR_WRITING = (
    ntsecuritycon.FILE_READ_DATA
    | ntsecuritycon.FILE_WRITE_DATA
    | ntsecuritycon.GENERIC_READ
    | ntsecuritycon.GENERIC_WRITE
    | ntsecuritycon.GENERIC_ALL
)


def private_attributes() -> Any:
    """Return the attributes with which a new file or folder is private from its first moment."""
    attributes = win32security.SECURITY_ATTRIBUTES()
    attributes.bInheritHandle = False
    attributes.SECURITY_DESCRIPTOR = _private_descriptor()
    return attributes


def make_private(path: Path) -> None:
    _set_acl(path, _private_descriptor())


def is_exposed(path: Path) -> bool:
    acl = _descriptor_of(path).GetSecurityDescriptorDacl()
    if acl is None:  # which allows everything to everyone
        return True
    entries = (acl.GetAce(index) for index in range(acl.GetAceCount()))
    return any(
        kind == win32security.ACCESS_ALLOWED_ACE_TYPE
        and rights & _READING_OR_WRITING
        and win32security.ConvertSidToStringSid(holder) not in (_user(), *_TRUSTED)
        for (kind, _), rights, *_, holder in entries
    )


def copy(original: Path, target: Path) -> None:
    _set_acl(target, _descriptor_of(original))


def _descriptor_of(path: Path) -> Any:
    with as_os_errors(path):
        return win32security.GetFileSecurity(str(path), _ACL)


def _set_acl(path: Path, descriptor: Any) -> None:
    with as_os_errors(path):
        win32security.SetFileSecurity(str(path), _ACL, descriptor)


def _private_descriptor() -> Any:
    # Full access for this user and the system, passed on to what is inside, and nothing inherited from above.
    text = f"D:P(A;OICI;FA;;;{_user()})(A;OICI;FA;;;SY)"
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, win32security.SDDL_REVISION_1)


@cache
def _user() -> str:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    return str(
        win32security.ConvertSidToStringSid(win32security.GetTokenInformation(token, win32security.TokenUser)[0])
    )

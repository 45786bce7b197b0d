"""A stand-in for the programs of macOS that shoal asks about a Mac's settings.

Its first argument names the program. `$MAC` is a folder that holds the Mac's files under their own
paths, and beside them `version`, `who` and `unlocked`. It takes only shoal's own arguments.
"""

import os
import plistlib
import sys
from pathlib import Path
from typing import Any

MAC = Path(os.environ["MAC"])
# The low byte of errSecInteractionNotAllowed.
LOCKED = 36


def look_up(file: str, keys: list[str]) -> Any:
    try:
        value = plistlib.loads((MAC / file.lstrip("/")).read_bytes())
        for key in keys:
            value = value[int(key) if isinstance(value, list) else key]
    except OSError, LookupError:
        sys.exit(1)
    return value


match sys.argv[1:]:
    case ["sw_vers", "-productVersion"]:
        print((MAC / "version").read_text())
    case ["who"]:
        print((MAC / "who").read_text())
    case ["sudo", "-n", "-H", "-u", _, "security", "show-keychain-info", "login.keychain"] | [
        "security",
        "show-keychain-info",
        "login.keychain",
    ]:
        sys.exit(0 if (MAC / "unlocked").exists() else LOCKED)
    case ["plutil", "-extract", key, "raw", "-o", "-", file]:
        print(look_up(file, key.split(".")))
    case ["defaults", "read", domain, key]:
        home = "/var/root" if os.geteuid() == 0 else "/Users/someone"
        print(look_up(f"{home}/Library/Preferences/{domain}.plist", [key]))
    case other:
        raise NotImplementedError(other)

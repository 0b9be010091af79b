"""Holds every #include to the layers of docs/architecture.md.

Usage: python -m tools.lib.check_includes [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

FOLDERS = ("gateway", "protocols", "backends")

BASE = ["gateway/base/*"]
IR = [*BASE, "gateway/ir/*"]
BELOW_ENGINE = [*IR, "gateway/net/*", "gateway/journal/*"]
ENGINE = [*BELOW_ENGINE, "gateway/engine/*", "gateway/routing/*"]
SERVICES = [
    f"gateway/{name}/*" for name in ("migration", "replication", "backup", "admin", "config")
]
OWN_PURE_CODE = ["{own}/wire/*", "{own}/model/*"]
SHARED_BY_STORES = ["backends/local/*", "backends/partition/*", "backends/upstream/*"]

# What a file may include, by the first pattern that it matches. {own} is the file's module: the
# first two parts of its path.
LAYERS: list[tuple[str, list[str]]] = [
    ("gateway/base/*", BASE),
    ("gateway/net/*", [*BASE, "{own}/*"]),
    ("gateway/ir/*", IR),
    ("gateway/journal/*", [*IR, "{own}/*"]),
    ("gateway/engine/*", ENGINE),
    ("gateway/routing/*", ENGINE),
    *((service, [*ENGINE, *SERVICES]) for service in SERVICES),
    ("gateway/app/*", ["gateway/*", "protocols/*", "backends/*"]),
    ("protocols/*/wire/*", [*IR, *OWN_PURE_CODE]),
    ("protocols/*/model/*", [*IR, *OWN_PURE_CODE]),
    ("protocols/*/client/*", [*BASE, *OWN_PURE_CODE, "{own}/client/*"]),
    ("protocols/*", [*IR, "gateway/net/*", "gateway/engine/*", "{own}/*"]),
    (
        "backends/*",
        [*BELOW_ENGINE, *SHARED_BY_STORES, "{own}/*", "protocols/*/wire/*", "protocols/*/model/*"],
    ),
]

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def module_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


def objection(source: str, included: str) -> str | None:
    """Why `source` may not include `included`, or None if it may."""
    parts = included.split("/")
    if len(parts) == 1 and fnmatchcase(source, "protocols/*/client/*.h"):
        return None  # Installed headers find each other by their bare names.
    if parts[0] not in FOLDERS or ".." in parts:
        return f"name it from the root, under one of {', '.join(FOLDERS)}"
    allowed = next((names for layer, names in LAYERS if fnmatchcase(source, layer)), None)
    if allowed is None:
        return f"{module_of(source)} is in no layer"
    own = module_of(source)
    patterns = [pattern.format(own=own) for pattern in allowed]
    if not any(fnmatchcase(included, pattern) for pattern in patterns):
        return f"it may include only {', '.join(patterns)}"
    if "internal" in parts[-1] and module_of(included) != own and not shares_local(own, included):
        return f"that header is internal to {module_of(included)}"
    return None


def shares_local(module: str, included: str) -> bool:
    """backends/local is no store, but the common part of two."""
    return module in ("backends/memory", "backends/log") and module_of(included) == "backends/local"


def breaches(root: Path) -> Iterator[str]:
    for path in sorted(path for folder in FOLDERS for path in (root / folder).rglob("*.[ch]")):
        source = path.relative_to(root).as_posix()
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            found = INCLUDE.match(line)
            if found is None:
                continue
            opening, included = found.groups()
            is_library = opening == "<" and included.split("/")[0] not in FOLDERS
            reason = None if is_library else objection(source, included)
            if reason is not None:
                yield f"{source}:{number}: cannot include {included}: {reason}"


def main(arguments: list[str]) -> int:
    found = list(breaches(Path(arguments[0]) if arguments else Path(__file__).parents[2]))
    for breach in found:
        print(breach)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

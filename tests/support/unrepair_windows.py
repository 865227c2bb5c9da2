#!/usr/bin/env python3
"""Turn a published, delvewheel-made wheel back into one that needs repair.

Usage: unrepair_windows.py WHEEL OUTDIR

The `*.libs` folder moves to OUTDIR/libs, and the patch and the DELVEWHEEL file are dropped.
Each DLL gets its original name back, in its file name and in every import table, so that
msvcp140.dll is msvcp140.dll again. The path of the new wheel is printed. Repair it with
`--lib-path OUTDIR/libs`. Standard library only.
"""

import base64
import csv
import hashlib
import io
import re
import struct
import sys
import zipfile
from pathlib import Path

PATCH = re.compile(
    rb'(?:"""""" )?# start delvewheel patch\r?\n.*?# end delvewheel patch\r?\n', re.S
)


def checksum(image):
    """The offset of a PE file's CheckSum field, and the value that belongs there."""
    at = struct.unpack_from("<I", image, 60)[0] + 88
    total = int.from_bytes(image[:at] + bytes(4) + image[at + 4 :], "little") % 0xFFFF
    return at, (total or 0xFFFF) + len(image)


def unmangle(image, originals):
    """Write each original name over the longer, mangled one. Nothing moves."""
    edited = image
    for mangled, original in originals.items():
        edited = edited.replace(
            mangled.encode() + b"\0", original.encode().ljust(len(mangled) + 1, b"\0")
        )
    if edited == image:
        return image
    at, value = checksum(edited)
    return (
        edited[:at] + struct.pack("<I", value) + edited[at + 4 :]
        if any(edited[at : at + 4])
        else edited
    )


def unrepair(wheel: Path, outdir: Path, level: int | None = None) -> Path:
    """`level` is that of the compression."""
    target = outdir / wheel.name
    (outdir / "libs").mkdir(parents=True, exist_ok=True)
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        vendored = re.findall(r"(?m)^[^/\n]+\.libs/(.+\.dll)$", "\n".join(old.namelist()))
        originals = {name: re.sub(r"-[0-9a-f]{32}(?=\.dll$)", "", name) for name in vendored}
        for member in old.infolist():
            top, _, rest = member.filename.partition("/")
            in_info = top.endswith(".dist-info")
            if member.is_dir() or (in_info and (rest == "DELVEWHEEL" or rest.startswith("sboms/"))):
                continue
            if in_info and rest == "RECORD":
                record_name = member.filename
                continue
            data = old.read(member)
            if member.filename.endswith((".pyd", ".dll", ".exe")):
                data = unmangle(data, originals)
            elif member.filename.endswith(".py"):
                data = PATCH.sub(b"", data)
            if top.endswith(".libs"):
                if rest in originals:
                    (outdir / "libs" / originals[rest]).write_bytes(data)
                continue
            new.writestr(member, data, compresslevel=level)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            rows.writerow([member.filename, f"sha256={digest.decode()}", len(data)])
        rows.writerow([record_name, "", ""])
        new.writestr(record_name, record.getvalue())
    return target


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(unrepair(Path(sys.argv[1]), Path(sys.argv[2])))

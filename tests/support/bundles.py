"""Read and change bundles as any program could, with none of our code."""

import json
import zipfile


def files_of(path="repro.zip"):
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name).decode() for name in bundle.namelist()}


def manifest_of(path="repro.zip"):
    return json.loads(files_of(path)["manifest.json"])


def write_files(path, files):
    with zipfile.ZipFile(path, "w") as bundle:
        for name, text in files.items():
            bundle.writestr(name, text)


def change(path, member, **keys):
    """Set keys of a JSON file in the bundle."""
    files = files_of(path)
    write_files(path, files | {member: json.dumps(json.loads(files[member]) | keys)})


def outcomes(rows):
    """Return the outcome of each release."""
    return {row["version"]: row["outcome"] for row in rows}

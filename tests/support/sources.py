"""Git repositories of the canary's source, standing in for a user's fork."""

import shutil
import subprocess

from archwright.core.resources import data_folder


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *who, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files):
    """Append each text to its file, commit, and return the commit."""
    if not (folder / ".git").exists():
        folder.mkdir(exist_ok=True)
        git(folder, "init", "-q", "-b", "main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a") as file:
            file.write(text)
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


def canary_fork(folder):
    shutil.copytree(data_folder("cmake") / "canary", folder)
    (folder / "PKG-INFO").unlink()
    commit(folder, {".gitignore": "*.log\n"})
    git(folder, "tag", "v1.0")
    return folder

"""Pulls an image with skopeo, and unpacks and runs it with buildah."""

from contextlib import contextmanager

from support.publishing import output_of


def pull(reference, architecture, folder):
    """Copy an image from a registry on loopback into `folder`."""
    copy = ("copy", "--quiet", "--src-tls-verify=false", f"docker://{reference}", f"dir:{folder}")
    output_of("skopeo", "--override-arch", architecture, *copy)


@contextmanager
def container(pulled, folder):
    """Yield a function that runs a command in a container of the image, stored in `folder`."""
    buildah = ("buildah", "--root", folder / "storage", "--runroot", folder / "state")
    name = output_of(*buildah, "from", "--quiet", f"dir:{pulled}").strip()

    def run(*argv, options=()):
        return output_of(*buildah, "run", "--isolation", "chroot", *options, name, "--", *argv)

    try:
        yield run
    finally:
        output_of(*buildah, "rm", name)

"""Small wheels with a manifest, a web server, and a container registry, all on loopback."""

import functools
import http.client
import http.server
import json
import os
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager

import bcrypt

from archwright.binary.wheel_writer import dist_info_name
from archwright.core.files import sha256_file
from archwright.core.machine import host_cpu
from archwright.publish.image import oci
from archwright.publish.image.layers import make_layer
from archwright.recipe.catalog import find_recipe
from archwright.recipe.lock import Host, Lock, RuntimeSet
from archwright.recipe.manifest import FILE_NAME, Binary, Manifest
from archwright.store.pins import Pin
from programs import need
from support.wheels import make_wheel

COMPILER = Pin(
    name="gxx", version="14.3", file="gxx-14.3-h1_2.conda", sha256="c" * 64, subdir="linux-64"
)
DAMAGES = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "deleted": lambda path: path.unlink(),
}


def pin_of(wheel):
    name, version = wheel.name.split("-")[:2]
    return Pin(name=name, version=version, file=wheel.name, sha256=sha256_file(wheel))


def released_wheel(
    folder, library=None, *, revision=1, arch="12.1a", cpu=None, name="demo", needs=(), **more
):
    """A wheel as `build` makes them. `needs` are the wheels of its run-time set.

    `text` is its `__init__.py`, and other keywords go into the manifest.
    """
    cpu = cpu or host_cpu()
    changes = {"arch": arch, "cpu": cpu, "package": name, "revision": revision}
    recipe = find_recipe("12.1a", "0.35.0").recipe.model_copy(update=changes)
    version = recipe.version()
    runtime = RuntimeSet(wheels=tuple(map(pin_of, needs)))
    hosts = {"x86_64": Host(conda=(COMPILER,), wheels=())}
    lock = Lock(recipe="0" * 64, cpu=cpu, target=(), hosts=hosts, runtime=runtime)
    files = {f"{name}/__init__.py": more.pop("text", f"REVISION = {revision}\n")}
    binaries = {}
    if library:
        files[f"{name}/kernels.so"] = library
        binaries[f"{name}/kernels.so"] = Binary(origin="compiled", sha256=sha256_file(library))
    manifest = Manifest(
        **{"made_by": "build", "host": "x86_64", "recipe": recipe, "lock": lock, **more},
        package=name,
        version=version,
        arch=arch,
        cpu=cpu,
        binaries=binaries,
    )
    info = dist_info_name(name, version)
    files[f"{info}/{FILE_NAME}"] = manifest.to_bytes()
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.10,<4\n"
        + "".join(f"Requires-Dist: {pin.name}\n" for pin in runtime.wheels)
    )
    tag = f"cp38-abi3-manylinux_2_28_{cpu}"
    return make_wheel(folder, files, name=name, version=version, tag=tag)


@contextmanager
def serving(folder):
    """Yield the address of a static server, and the list of the paths that it is asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

        def log_message(self, *_):
            pass

    with _listening(functools.partial(Handler, directory=str(folder))) as host:
        yield f"http://{host}", asked


@contextmanager
def _listening(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def denying(host, hidden, status, code):
    """A front for the registry at `host` that refuses to show manifests while `hidden()`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            if self.command == "GET" and "/manifests/" in self.path and hidden():
                answer, headers = status, [("Content-Type", "application/json")]
                body = json.dumps({"errors": [{"code": code, "message": "no access"}]}).encode()
            else:
                sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
                with closing(http.client.HTTPConnection(host)) as behind:
                    behind.request(self.command, self.path, sent, dict(self.headers))
                    reply = behind.getresponse()
                    answer, headers, body = reply.status, reply.getheaders(), reply.read()
            self.send_response_only(answer)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    return _listening(Handler)


@contextmanager
def registry(folder, login=None):
    """Yield the host and port of Debian's docker-registry. `login` is a user and a password."""
    need("docker-registry", "skopeo")
    folder.mkdir(parents=True, exist_ok=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = (
        f"version: 0.1\nlog: {{level: info, accesslog: {{disabled: true}}}}\n"
        f"storage: {{filesystem: {{rootdirectory: {folder}/data}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n"
    )
    if login:
        hashed = bcrypt.hashpw(login[1].encode(), bcrypt.gensalt(4)).decode()
        (folder / "users").write_text(f"{login[0]}:{hashed}\n")
        settings += f"auth: {{htpasswd: {{realm: test, path: {folder}/users}}}}\n"
    (folder / "config.yml").write_text(settings)
    with (folder / "log").open("wb") as log:
        # It would take a variable such as REGISTRY_AUTH_FILE for one of its own settings.
        server = subprocess.Popen(
            ["docker-registry", "serve", folder / "config.yml"],
            env={"PATH": os.environ["PATH"]},
            stdout=log,
            stderr=log,
        )
    try:
        while "listening on" not in (folder / "log").read_text():
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def small_image(tree, architecture="amd64", **config):
    layer = make_layer("only", tree)
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id]}
    settings = {"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}
    return oci.OciImage.of(settings, [layer.blob], {})


def output_of(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

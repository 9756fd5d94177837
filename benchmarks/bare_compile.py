"""Times FlashInfer's first-use compile on a machine that has nothing but an environment.

    python benchmarks/bare_compile.py ENVIRONMENT [ARCH]

The environment runs in new user, mount and network namespaces, under a root that holds only a shell
and the libraries that manylinux promises. There FlashInfer builds its sampler and loads it
with a stub for the driver, and gpt-oss's tokenizer format is loaded.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from archwright.environment.layout import find_runtime

GLIBC = ("c.so.6", "m.so.6", "dl.so.2", "rt.so.1", "pthread.so.0", "util.so.1", "resolv.so.2")
MANYLINUX = (*GLIBC, "gcc_s.so.1", "stdc++.so.6")
INSIDE = """
import ctypes, os, resource, socket, time
print("interfaces:", [name for _, name in socket.if_nameindex()])
print("/usr exists:", os.path.exists("/usr"), "/bin holds:", os.listdir("/bin"))
from openai_harmony import HarmonyEncodingName, load_harmony_encoding
encoding = load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)
print("gpt-oss tokens:", encoding.encode("<|start|>user<|message|>Hello", allowed_special="all"))
from flashinfer.jit.sampling import gen_sampling_module
spec, started = gen_sampling_module(), time.monotonic()
spec.build(need_lock=True)
ctypes.CDLL(os.environ["CUDA_HOME"] + "/lib64/stubs/libcuda.so.1")
spec.load(spec.jit_library_path).top_p_sampling_from_probs
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"sampler: {time.monotonic() - started:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU s, "
      f"{used.ru_maxrss / 1e6:.1f} GB at most, MAX_JOBS={os.environ['MAX_JOBS']}", flush=True)
os.system(f"cuobjdump -lelf {spec.jit_library_path}")
"""
ENTER = """
root=$1 environment=$2 chroot=$(command -v chroot); shift 2
mount --bind "$environment" "$root$environment"
for name in dev proc sys; do mount --rbind /$name "$root/$name"; done
exec env -i HOME=/tmp FLASHINFER_CUDA_ARCH_LIST="$ARCH" "$chroot" "$root" "$@"
"""


def fill(root: Path, environment: Path) -> None:
    shell = Path("/bin/sh")
    words = subprocess.run(
        ["ldd", shell], capture_output=True, text=True, check=True
    ).stdout.split()
    linked = [Path(word) for word in words if word.startswith("/")]
    beside = next(path.parent for path in linked if path.name == "libc.so.6")
    for file in {shell, *linked, *(beside / f"lib{name}" for name in MANYLINUX)}:
        copy = root / file.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for name in ("dev", "proc", "sys", "tmp", "etc", environment.relative_to("/")):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\n")


def main(folder: str, arch: str = "12.1a") -> None:
    runtime = find_runtime(Path(folder))
    with tempfile.TemporaryDirectory() as root:
        fill(Path(root), runtime.folder)
        enter = ["env", f"ARCH={arch}", "sh", "-ec", ENTER, "sh", root, runtime.folder]
        alone = ["unshare", "--map-root-user", "--mount", "--net"]
        sys.exit(subprocess.run([*alone, *enter, runtime.python, "-c", INSIDE]).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])

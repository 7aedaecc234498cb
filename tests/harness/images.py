"""Container images for the real kubelet, made without a registry."""

import fcntl
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.harness.programs import CACHE, install_debian
from tests.harness.running import make

BUSYBOX = "localhost/busybox:1"
PYTHON_IMAGE = "localhost/python:3"
DPCTL_IMAGE = "localhost/dpctl:test"


def _tar(files: dict[str, bytes], links: dict[str, str] | None = None) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(data), 0o755
            tar.addfile(info, io.BytesIO(data))
        for name, target in (links or {}).items():
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            tar.addfile(info)
    return out.getvalue()


def busybox_image() -> bytes:
    links = {f"bin/{name}": "busybox" for name in ("sh", "sleep", "true", "env", "ls", "cat", "chroot")}
    layer = _tar({"bin/busybox": Path(shutil.which("busybox")).read_bytes()}, links)
    return _image(BUSYBOX, layer)


def python_image(name: str = PYTHON_IMAGE, more: dict[str, bytes] | None = None) -> bytes:
    """Debian with Python, and nothing of dpctl. `more` are files on top of that."""
    install_debian({"debootstrap": "debootstrap"})
    return _image(name, _debian_with_python().read_bytes(), *([_tar(more)] if more else []))


def _image(name: str, *layers: bytes) -> bytes:
    files = {f"layer{number}.tar": layer for number, layer in enumerate(layers)}
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Cmd": ["/bin/sleep", "86400"], "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(each).hexdigest() for each in layers]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(files)}]
    return _tar({**files, "config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()})


def build_dpctl_image(folder: Path) -> Path:
    """By `make dist`, on a base from debootstrap. Returns the archive; buildah keeps its store in `folder`."""
    install_debian({"buildah": "buildah", "debootstrap": "debootstrap"})
    store = folder / "storage.conf"
    store.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n')
    env = {"CONTAINERS_STORAGE_CONF": str(store), "BUILDAH_ISOLATION": "chroot"}

    def buildah(*argv) -> str:
        return subprocess.check_output(["buildah", *argv], env={**os.environ, **env}, text=True).strip()

    base = buildah("from", "scratch")
    buildah("add", "--quiet", base, _debian_with_python(), "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", base)
    buildah("commit", "--quiet", "--rm", base, "localhost/base")
    make("dist", f"DIST={folder}/dist", "BASE=localhost/base", f"IMAGE={DPCTL_IMAGE}", env=env)
    buildah("push", "--quiet", DPCTL_IMAGE, f"docker-archive:{folder}/dpctl.tar:{DPCTL_IMAGE}")
    shutil.rmtree(folder / "store")
    return folder / "dpctl.tar"


def _debian_with_python() -> Path:
    archive, root = CACHE / "debian-python.tar", CACHE / "debian-python"
    with open(CACHE / "debian-python.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test files run side by side
        if archive.exists():
            return archive
        shutil.rmtree(root, ignore_errors=True)
        # In a mount namespace, so that what debootstrap mounts goes with it.
        bootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase", "--include=python3", "bookworm", root]
        subprocess.run(bootstrap, check=True, stdout=subprocess.DEVNULL)
        unneeded = [f"--exclude=./{each}/*" for each in ("dev", "var/cache/apt", "var/lib/apt", "usr/share/locale")]
        subprocess.run(["tar", "-C", root, *unneeded, "-cf", f"{archive}.part", "."], check=True)
        os.rename(f"{archive}.part", archive)
        shutil.rmtree(root)
    return archive

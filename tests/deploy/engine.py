"""Builds real images with buildah, on stand-in bases, and runs them with bubblewrap.

It needs root and Debian, but no registry. It leaves the machine's control groups and network alone.
"""

import ast
import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
from deploy.images import copy_context
from deploy.tools import PATIENCE, ROOT, free_port, is_listening, run
from harness import eventually

DEBIAN = "bookworm"
STORE = "var/lib/policylens"
BASES = Path(__file__).with_name("bases.Dockerfile")


class Engine:
    """Its images and containers are all in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.buildah = "buildah", f"--root={folder}/storage", f"--runroot={folder}/run"

    def build_bases(self):
        debian = self.folder / "debian"
        query = "--format=$(REPO_URI)", "Origin: Debian", f"Codename: {DEBIAN}"
        mirror = run("apt-get", "indextargets", *query).split()[0]
        # In a namespace of its own, so that no mount outlives it.
        run("unshare", "--mount", "debootstrap", "--variant=minbase", DEBIAN, debian, mirror)
        for spare in ("usr/share/doc", "usr/share/locale", "usr/share/man", "var/cache/apt"):
            shutil.rmtree(debian / spare)
        for target in ("debian", "python"):
            self.build(target, BASES, debian, f"--target={target}")
        shutil.rmtree(debian)

    def build_target(self, target, name):
        """One of the real Dockerfile's."""
        context = copy_context(self.folder / "context")
        options = f"--target={target}", "--build-arg=CPU_BASE=python", *self._pip_mounts()
        self.build(name, ROOT / "deploy/docker/Dockerfile", context, *options)
        shutil.rmtree(context)

    def build(self, name, file, context, *options):
        run(
            *(*self.buildah, "build", "--isolation=chroot", "--pull-never", "--layers"),
            *("--format=docker", f"--tag={name}", f"--file={file}", *options, context),
        )

    @contextmanager
    def mounted(self, image):
        """The image's files."""
        container = run(*self.buildah, "from", "--pull-never", image).strip()
        try:
            yield Path(run(*self.buildah, "mount", container).strip())
        finally:
            run(*self.buildah, "rm", container)

    @contextmanager
    def serve(self, image, **settings):
        """Runs `image` as strictly as the chart does, on loopback, and waits until it listens."""
        config = json.loads(run(*self.buildah, "inspect", "--type=image", image))["OCIv1"]["config"]
        port, (user, group) = free_port(), config["User"].split(":")
        settings |= {"host": "127.0.0.1", "port": port}
        environment = dict(pair.split("=", 1) for pair in config["Env"])
        environment |= {f"POLICYLENS_{name.upper()}": str(it) for name, it in settings.items()}
        with self.mounted(image) as root, tempfile.NamedTemporaryFile() as log:
            command = (
                *(shutil.which("bwrap"), "--unshare-pid", "--as-pid-1"),
                *("--ro-bind", root, "/", "--bind", root / STORE, f"/{STORE}"),
                *("--dev", "/dev", "--proc", "/proc", "--perms", "1777", "--tmpfs", "/tmp"),
                *("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"),
                *("--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"),
                *(*config["Entrypoint"], *config["Cmd"]),
            )
            with psutil.Popen(command, env=environment, stdout=log, stderr=log) as sandbox:
                sandbox.address, sandbox.log = f"127.0.0.1:{port}", Path(log.name)

                def listening():
                    assert sandbox.poll() is None, sandbox.log.read_text()
                    return is_listening(port)

                try:
                    eventually(listening, PATIENCE)
                    yield sandbox
                finally:
                    for server in sandbox.children() if sandbox.poll() is None else ():
                        server.kill()  # the rest of its namespace ends with it

    def remove(self):
        """Storage keeps its own folder mounted."""
        subprocess.run(["umount", self.folder / "storage/overlay"], capture_output=True)
        shutil.rmtree(self.folder)

    def _pip_mounts(self):
        """Lets pip in a build find packages where pip here does. None of it stays in the image."""
        settings = {}
        for line in run("python3", "-m", "pip", "config", "list").splitlines():
            name, _, value = line.partition("=")
            name = name.rpartition(".")[2]
            if name in ("cert", "find-links", "index-url", "proxy"):
                settings.setdefault(name, ast.literal_eval(value))  # the environment's come first
        file = self.folder / "pip.conf"
        file.write_text("[global]\n" + "".join(f"{n} = {v}\n" for n, v in settings.items()))
        paths = [word for value in settings.values() for word in value.split() if word[0] == "/"]
        return [f"--volume={file}:/etc/pip.conf:ro", *(f"--volume={it}:{it}:ro" for it in paths)]

"""A cluster of one node in a QEMU guest, which can reach nothing outside itself.

Its kubelet, containerd and kube-proxy run only there: they would take over a machine's control
groups and firewall.
"""

import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from deploy.tools import ROOT, free_port, kubectl_command, run, write_access
from harness import running

HERE = Path(__file__).parent
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler")
CONDA_FILES = {
    "conda": [
        *(f"bin/{program}" for program in (*PROGRAMS, "kubelet")),
        *("sbin/nginx", "lib/libcrypto.so.3", "lib/libpcre2-8.so.0", "lib/libssl.so.3"),
    ],
    "coredns": ["bin/coredns"],
}


class Guest:
    def __init__(self, folder):
        self.folder, self.api_port, self.gateway_port = folder, free_port(), free_port()
        self.kubeconfig, self.log = folder / "context/node/kubeconfig", folder / "console.log"

    def build(self, engine, images):
        """Writes two disks: the node, and `images` with the stand-ins that pods need."""
        context, layout = self._write_context(), self.folder / "images"
        stand_ins = {name: f"localhost/{name}:stand-in" for name in ("pause", "nginx", "redis")}
        for target, name in (stand_ins | {"node": "node"}).items():
            engine.build(name, HERE / "Dockerfile", context, f"--target={target}")
        for name in (*images, *stand_ins.values()):
            run(*engine.buildah, "push", "--compression-format=zstd", name, f"oci:{layout}:{name}")
        run("tar", "--create", "--remove-files", "--file", f"{layout}.tar", "-C", layout, ".")

        with engine.mounted("node") as root:
            for name in ("vmlinuz", "initrd.img"):
                shutil.copy(root / name, self.folder)
            run("mkfs.ext4", "-F", "-d", root, self.folder / "node.disk", "30G")

    def _write_context(self):
        context = self.folder / "context"
        shutil.copytree(HERE / "node", context / "node")
        write_access(context / "node", self.api_port)
        for prefix, files in CONDA_FILES.items():
            for file in files:
                (context / "conda" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / ".tools" / prefix / file, context / "conda" / file)
        return context

    @contextmanager
    def boot(self):
        ports = {"api_port": self.api_port, "gateway_port": self.gateway_port}
        forwards = ",".join(f"hostfwd=tcp:127.0.0.1:{port}-:{port}" for port in ports.values())
        kernel_options = (
            "policylens.guest root=/dev/vda rw console=ttyS0 quiet panic=-1",
            "net.ifnames=0 mitigations=off norandmaps",
            *(f"{name}={port}" for name, port in ports.items()),  # these reach `start` as variables
            "init=/usr/bin/tini -- /etc/node/start",
        )
        command = (
            # Nehalem is the oldest that the wheels run on. Wider vectors emulate slowly.
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "10G"),
            # Its clock counts instructions, so a busy host cannot trip Kubernetes' own time limits.
            *("-icount", "shift=0"),
            *("-nodefaults", "-no-reboot", "-display", "none", "-serial", f"file:{self.log}"),
            *("-kernel", "vmlinuz", "-initrd", "initrd.img", "-append", " ".join(kernel_options)),
            *("-drive", "file=node.disk,format=raw,if=virtio,cache=unsafe"),
            *("-drive", "file=images.tar,format=raw,if=virtio,readonly=on"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,ipv6=off,{forwards}"),
        )
        with running(command, cwd=self.folder, stdin=subprocess.DEVNULL) as qemu:
            self._await_node(qemu)
            yield

    def _await_node(self, qemu, seconds=1800):
        deadline = time.monotonic() + seconds
        command = *kubectl_command(self.kubeconfig), "wait", "node/node", "--for=condition=Ready"
        while subprocess.run(command, capture_output=True).returncode:
            assert qemu.poll() is None and time.monotonic() < deadline, self.log.read_text()[-9000:]
            time.sleep(10)

"""Stands in for Kubernetes' nodes: turns a rendered chart into containers on a Machine."""

import base64
import re
from functools import partial

from deploy.images import Image
from deploy.machine import Container
from deploy.tools import PATIENCE, pod_templates, render, selects


class Release:
    def __init__(self, machine, images, values, secrets):
        """`secrets` are those that the operator makes: the entries of each, by its name."""
        self.machine, self.images, self.objects = machine, images, render(values)
        self.templates, self.secrets = pod_templates(self.objects), dict(secrets)
        self.ready = {}  # the template of each pod that Services send connections to
        for (kind, name), item in self.objects.items():
            if kind == "Secret":
                data = item["data"].items()
                self.secrets[name] = {key: base64.b64decode(text).decode() for key, text in data}
            elif kind == "Service" and item["spec"].get("clusterIP") != "None":
                for port in item["spec"]["ports"]:
                    targets = partial(self._endpoints, item["spec"]["selector"], port["targetPort"])
                    machine.balance(f"{name}:{port['port']}", targets)
            elif kind == "StatefulSet":
                self._name_pods(name, item["spec"])

    def install(self):
        started = [
            self._start(name, index)
            for (kind, name), item in self.objects.items()
            if kind in ("Deployment", "StatefulSet")
            for index in range(item["spec"]["replicas"])
        ]
        self._admit(*started)

    def add_pod(self, workload, index):
        return self._admit(self._start(workload, index))

    def test(self):
        """What `helm test` would print. It must succeed."""
        (name,) = [name for kind, name in self.objects if kind == "Pod"]
        pod = self._start(name, 0)
        assert pod.process.wait(PATIENCE) == 0, pod.log.read_text()
        return pod.log.read_text()

    def _admit(self, *pods):
        self.machine.await_start(*pods)
        self.ready |= {pod.name: self.templates[pod.name.rpartition("-")[0]] for pod in pods}
        return pods[0]

    def _endpoints(self, selector, port_name):
        return [
            (pod, port["containerPort"])
            for pod, template in list(self.ready.items())
            if selects(selector, template)
            for port in template["spec"]["containers"][0]["ports"]
            if port["name"] == port_name
        ]

    def _name_pods(self, name, spec):
        """A headless Service gives a name to each pod of a StatefulSet that it selects."""
        service = self.objects["Service", spec["serviceName"]]["spec"]
        if service.get("clusterIP") == "None" and selects(service["selector"], spec["template"]):
            for pod in (f"{name}-{index}" for index in range(spec["replicas"])):
                for port in spec["template"]["spec"]["containers"][0]["ports"]:
                    address = f"{pod}.{spec['serviceName']}:{port['containerPort']}"
                    self.machine.addresses[address] = self.machine.address(
                        pod, port["containerPort"]
                    )

    def _start(self, workload, index):
        name, pod = f"{workload}-{index}", self.templates[workload]["spec"]
        (spec,) = pod["containers"]
        ours = spec["image"].startswith("policylens:")
        image = self.images[spec["image"].rpartition("-")[2]] if ours else Image()

        environment = {}
        expand = partial(re.compile(r"\$\((\w+)\)").sub, lambda found: environment[found[1]])
        for source in spec.get("envFrom", []):
            environment |= self.secrets[source["secretRef"]["name"]]
        for variable in spec.get("env", []):
            match variable:
                case {"value": text}:
                    environment[variable["name"]] = expand(text)
                case {"valueFrom": {"secretKeyRef": entry}}:
                    environment[variable["name"]] = self.secrets[entry["name"]][entry["key"]]
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    environment[variable["name"]] = name

        command = list(map(expand, spec.get("command", image.entrypoint) + spec.get("args", [])))
        ports = [port["containerPort"] for port in spec.get("ports", [])]
        volumes = {volume["name"]: self._content(volume) for volume in pod.get("volumes", [])}
        mounts = {use["mountPath"]: volumes[use["name"]] for use in spec.get("volumeMounts", [])}
        return self.machine.start(Container(name, image, command, environment, ports, mounts))

    def _content(self, volume):
        match volume:
            case {"configMap": {"name": name}}:
                return self.objects["ConfigMap", name]["data"]
            case {"secret": {"secretName": name}}:
                return self.secrets[name]
            case {"persistentVolumeClaim": {"claimName": name}}:
                assert ("PersistentVolumeClaim", name) in self.objects
                return self.machine.folder / name
        return volume["emptyDir"]

"""Helm against a real kube-apiserver and etcd. There are no nodes, so no pod ever starts."""

import json
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from deploy.tools import (
    CHART,
    PATIENCE,
    free_port,
    helm,
    is_listening,
    kubectl_command,
    pod_templates,
    render,
    run,
    write_access,
)
from harness import eventually

pytestmark = pytest.mark.ci

RELEASE = "n" * 53  # the longest name that Helm takes
EVERYTHING = yaml.safe_load("""
image: {pullSecrets: [registry]}
store: {url: "s3://models/live", s3: {endpoint: "https://s3.test", existingSecret: bucket}}
serviceAccount: {annotations: {role: reader}}
redis: {existingSecret: own-redis}
gateway:
  autoscaling: {enabled: true}
  podAnnotations: {owner: lab}
  service: {type: LoadBalancer, port: 443, annotations: {internal: "true"}}
  tls: {existingSecret: certificate, mutual: true}
inference:
  autoscaling:
    enabled: true
    metrics:
      - type: Pods
        pods: {metric: {name: policylens_open_calls}, target: {type: AverageValue, averageValue: 8}}
  nodeSelector: {accelerator: gpu}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
workers: {replicas: 2, followers: 3, gpus: 1}
networkPolicy:
  clients: [podSelector: {matchLabels: {team: lab}}]
  restrictEgress: true
  egress: [ports: [port: 443]]
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
""")
# The Prometheus Operator's own definition would check the fields; this only admits the kind.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    etcd, peers, port = *(f"http://127.0.0.1:{free_port()}" for _ in range(2)), free_port()
    write_access(folder, port)
    commands = (
        f"""etcd --data-dir etcd --listen-client-urls {etcd} --advertise-client-urls {etcd}
        --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}
        --initial-cluster default={peers}""",
        f"""kube-apiserver --etcd-servers {etcd} --secure-port {port}
        --tls-cert-file apiserver.crt --tls-private-key-file apiserver.key
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
        --token-auth-file tokens.csv --authorization-mode RBAC
        --service-cluster-ip-range 10.0.0.0/24
        --service-account-issuer https://127.0.0.1 --service-account-key-file apiserver.key
        --service-account-signing-key-file apiserver.key""",
    )
    with ExitStack() as stack, (folder / "log").open("w") as log:
        for command in commands:
            process = subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        def ready():
            assert process.poll() is None, (folder / "log").read_text()[-3000:]
            command = [*kubectl_command(folder / "kubeconfig"), "get", "namespace", "default"]
            return (
                is_listening(port) and not subprocess.run(command, capture_output=True).returncode
            )

        eventually(ready, PATIENCE)
        yield folder / "kubeconfig"


def test_install_upgrade_and_uninstall_in_a_restricted_namespace(kubeconfig):
    def kubectl(*arguments, **options):
        return run(*kubectl_command(kubeconfig), *arguments, **options)

    def installed():
        kinds = "deploy,sts,svc,cm,secret,sa,pvc,hpa,pdb,netpol,servicemonitors"
        label = f"--selector=app.kubernetes.io/instance={RELEASE}"
        items = json.loads(kubectl("get", kinds, label, "--output=json"))["items"]
        return {(item["kind"], item["metadata"]["name"]): item for item in items}

    def create_pods(templates, **options):
        """The security level is enforced on pods, and no controller is here to make them."""
        pods = [
            template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
            for name, template in templates.items()
        ]
        text = yaml.safe_dump_all(pods)
        return kubectl("create", "--dry-run=server", "--filename=-", input=text, **options)

    def deploy(verb, values):
        helm(verb, RELEASE, CHART, values=values, kubeconfig=kubeconfig)
        expected, found = render(values, RELEASE), installed()
        assert found.keys() >= {key for key in expected if key[0] != "Pod"}
        create_pods(pod_templates(expected))
        return found

    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "--filename=-", input=SERVICE_MONITORS)
    eventually(lambda: "servicemonitors" in kubectl("api-resources"), PATIENCE)

    before = deploy("install", {"workers": {"autoscaling": {"enabled": True}}})
    name, careless = pod_templates(before).popitem()
    del careless["spec"]["securityContext"]
    assert "violates PodSecurity" in create_pods({name: careless}, succeeds=False)

    after = deploy("upgrade", EVERYTHING)
    (secret,) = [key for key in before if key[0] == "Secret"]
    assert after[secret]["data"] == before[secret]["data"]
    assert not [name for _, name in after if name.endswith("-redis")]

    helm("uninstall", RELEASE, kubeconfig=kubeconfig)
    ((kind, _), claim), *others = installed().items()
    assert (kind, others) == ("PersistentVolumeClaim", [])
    assert "deletionTimestamp" not in claim["metadata"]

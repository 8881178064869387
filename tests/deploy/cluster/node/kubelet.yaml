apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}  # its port is not forwarded
authorization: {mode: AlwaysAllow}
clusterDNS: [10.0.2.15]
clusterDomain: cluster.local
resolvConf: ""
runtimeRequestTimeout: 10m

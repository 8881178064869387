# Build the images from deploy/docker/Dockerfile, and push them as REPOSITORY:TAG-cpu, -gpu, -train.
image:
  repository: ""
  tag: ""  # the chart's appVersion by default
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

auth:
  # A Secret with `api-keys` (entries of KEY:SCOPE,...), `admin-key` (one of them, for `helm test`)
  # and `redis-password`. Without one the chart makes it, and keeps it through upgrades.
  existingSecret: ""
  allowAnonymous: false

store:
  url: ""  # s3://BUCKET/PREFIX. Without it the store is a volume.
  s3:
    endpoint: ""  # for a server other than Amazon's
    region: us-east-1
    existingSecret: ""  # with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  volume:
    existingClaim: ""
    storageClass: ""
    accessMode: ReadWriteMany  # ReadWriteOnce will do if there is one node
    size: 20Gi

# Modules that register Gymnasium environments, such as `minigrid`. Install them in the images.
envPackages: []

# More settings for every server, such as `max_upload_bytes: 100000000`.
settings: {}

serviceAccount:
  annotations: {}  # such as a cloud's role for the bucket

# A stopping pod serves on for `delaySeconds`, while the cluster stops sending it new calls.
# Its open streams then have `graceSeconds` to end.
drain:
  delaySeconds: 10
  graceSeconds: 120

# A server has `startSeconds` to start, and then any pod has `timeoutSeconds` to answer a probe.
probes:
  startSeconds: 180
  timeoutSeconds: 10

# Every workload also takes nodeSelector, tolerations, affinity and podAnnotations.
# `autoscaling.metrics` replaces `cpuPercent` with any metrics of a HorizontalPodAutoscaler.
gateway:
  image: nginx:1.30.0-alpine
  replicas: 2
  autoscaling: {enabled: false, maxReplicas: 6, cpuPercent: 70}
  resources:
    requests: {cpu: 250m, memory: 64Mi}
    limits: {memory: 1Gi}
  service:
    type: ClusterIP
    port: 50051
    annotations: {}
  tls:
    existingSecret: ""  # with tls.crt and tls.key
    mutual: false  # clients need a certificate signed by the Secret's ca.crt
    # For `helm test`, if not the Secret above: the ca.crt to trust and, if mutual, a client's
    # tls.crt and tls.key. The gateway's certificate must name its Service.
    testSecret: ""

inference:
  gpus: 1  # with 0 it runs the CPU image
  replicas: 1
  autoscaling: {enabled: false, maxReplicas: 4, cpuPercent: 70}
  resources:
    requests: {cpu: 1, memory: 1Gi}
    limits: {memory: 4Gi}

summarizer:
  replicas: 1
  autoscaling: {enabled: false, maxReplicas: 4, cpuPercent: 70}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 8Gi}

# Takes training requests, and answers for jobs and models. The workers do the training.
training:
  replicas: 1
  autoscaling: {enabled: false, maxReplicas: 3, cpuPercent: 70}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 4Gi}

workers:
  replicas: 1  # each runs one job at a time
  followers: 0  # more pods for each worker, which share its jobs that have `processes` above 1
  gpus: 0  # for each worker and follower; a job uses them if its config has `device: cuda`
  autoscaling: {enabled: false, maxReplicas: 4, cpuPercent: 70}
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {memory: 8Gi}

redis:
  existingSecret: ""  # with the `url` of your own Redis. Without one the chart runs Redis.
  image: redis:7.4-alpine
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 256Mi}

networkPolicy:
  enabled: true
  clients: []  # the peers that may call the gateway; empty means all
  monitoring:  # the peers that may read metrics
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  restrictEgress: false  # to DNS, this release and `egress`
  egress: []  # rules for the bucket, your own Redis and a trace collector

monitoring:
  serviceMonitor:  # needs the Prometheus Operator
    enabled: false
    labels: {}
  dashboard:  # a ConfigMap for Grafana's sidecar
    enabled: false
    labels: {grafana_dashboard: "1"}

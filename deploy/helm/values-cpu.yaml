# For a cluster with no GPU. A replica uses about one core, so inference scales by replicas.
inference:
  gpus: 0
  replicas: 2
  autoscaling: {enabled: true, maxReplicas: 8}

# For one emulated node, whose one core is about ten times slower than a real one.
image: {repository: localhost/policylens, tag: check, pullPolicy: Never}
store: {volume: {accessMode: ReadWriteOnce}}
probes: {startSeconds: 600, timeoutSeconds: 20}
drain: {graceSeconds: 900}
settings: {lease_seconds: 300, checkpoint_seconds: 0}

gateway:
  image: localhost/nginx:stand-in
  replicas: 1
  service: {type: NodePort}
  resources: &small {requests: {cpu: 50m}}
inference: {gpus: 0, resources: *small}
summarizer: {resources: *small}
training: {resources: *small}
workers: {followers: 1, resources: *small}
redis: {image: "localhost/redis:stand-in"}

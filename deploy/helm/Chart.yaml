apiVersion: v2
name: policylens
description: Explains why a reinforcement-learning agent acts as it does, over gRPC
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"  # for the `sleep` action before a pod stops

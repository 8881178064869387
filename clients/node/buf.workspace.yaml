# Paths start at the root of the checkout. Unlike the buf.yaml there, this needs nothing from Python.
version: v2
modules:
  - path: protos
  - path: clients/node/include

version: v2
modules:
  - path: protos
    lint:
      use: [STANDARD]
      # These two contradict Google's API guidelines, where a Get returns the resource itself.
      except: [RPC_RESPONSE_STANDARD_NAME, RPC_REQUEST_RESPONSE_UNIQUE]
      ignore: [protos/policylens/kserve] # its names are not ours to choose
    breaking:
      use: [FILE]
  # google/rpc/status.proto, which `make protos` copies from googleapis-common-protos.
  - path: .tools/include
    lint:
      ignore: [.tools/include]
    breaking:
      ignore: [.tools/include]

version: v2
clean: true
inputs:
  - directory: ../../../proto
    paths: [../../../proto/batchwire]
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: tokens/gen
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative

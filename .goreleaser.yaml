# See docs/internals/releasing.md. No flag sets the version: the go command stamps the tag of a clean checkout.
version: 2
project_name: ringbus
dist: build/release # ignored by Git, or the stamp would say "+dirty"

builds:
  - id: worker
    main: ./cmd/worker
    binary: worker
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"

  - id: worker-cuda
    main: ./cmd/worker-cuda
    binary: worker-cuda
    goos: [linux]
    goarch: [amd64]
    # Together these three make: scripts/with-cuda go build ...
    tool: scripts/with-cuda
    command: go
    flags: [build, -trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"

# A worker looks for worker-cuda beside itself and refuses one from other source, so they share an archive.
archives:
  - allow_different_binary_count: true
    formats: [tar.gz]
    format_overrides: [{goos: windows, formats: [zip]}]
    files: [LICENSE, README.md*, CHANGELOG.md, CONTRIBUTING.md, docs/**/*, config/pipeline.schema.json]

release:
  draft: true

# `make dist` builds a snapshot from this, and `make release` a tag. See docs/install.md.
version: 2
project_name: holdfast
dist: .build/dist

before:
  hooks:
    - rm -rf .build/manual
    - env SOURCE_DATE_EPOCH={{ .CommitTimestamp }} go run ./internal/cli/manual package .build/manual

builds:
  - &build
    id: holdfast
    main: ./cmd/holdfast
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    # Go's stamp from git is the programs' version.
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
  # The engine's architecture need not be the client's, so every package has both agents.
  - <<: *build
    id: agent
    main: ./cmd/holdfast-agent
    binary: holdfast-agent-linux-{{ .Arch }}
    goos: [linux]
    no_unique_dist_dir: true

archives:
  - ids: [holdfast]
    files:
      - {src: .build/dist/holdfast-agent-linux-*, strip_parent: true, info: &program {mode: 0755, owner: root, group: root}}
      - {src: .build/manual/man/*, dst: man, info: &text {mode: 0644, owner: root, group: root}}
      - {src: .build/manual/completions/*, dst: completions, info: *text}
      - {src: docs/*, info: *text}
      - {src: README.md, info: *text}
      - {src: CHANGELOG.md, info: *text}
      - {src: LICENSE, info: *text}
    builds_info: *program

nfpms:
  - ids: [holdfast]
    formats: [deb, rpm]
    maintainer: The Holdfast authors
    homepage: https://github.com/holdfast/holdfast
    license: Apache-2.0
    section: admin
    description: |-
      Deploy a Compose project so that its data survives
      Holdfast deploys an unchanged compose.yaml. Data has one durable owner,
      nothing starts on missing or replaced storage, and changes can be undone.
    mtime: "{{ .CommitDate }}"
    # The agents lie beside the program, and out of PATH.
    bindir: /usr/lib/holdfast
    contents:
      - {dst: /usr/lib/holdfast, type: dir, file_info: {mode: 0755}}
      - {src: .build/dist/holdfast-agent-linux-*, dst: /usr/lib/holdfast/, file_info: {mode: 0755}}
      - {src: ../lib/holdfast/holdfast, dst: /usr/bin/holdfast, type: symlink, file_info: {mode: 0777}}
      - {src: ../../../lib/holdfast/holdfast, dst: /usr/libexec/docker/cli-plugins/docker-holdfast, type: symlink, file_info: {mode: 0777}}
      - {src: .build/manual/man/*, dst: /usr/share/man/man1/, file_info: &file {mode: 0644}}
      - {src: .build/manual/completions/holdfast.bash, dst: /usr/share/bash-completion/completions/holdfast, file_info: *file}
      - {src: .build/manual/completions/holdfast.fish, dst: /usr/share/fish/vendor_completions.d/holdfast.fish, file_info: *file}
      - {src: .build/manual/completions/_holdfast, dst: /usr/share/zsh/vendor-completions/_holdfast, file_info: *file, packager: deb}
      - {src: .build/manual/completions/_holdfast, dst: /usr/share/zsh/site-functions/_holdfast, file_info: *file, packager: rpm}
      - {dst: /usr/share/doc/holdfast, type: dir, file_info: {mode: 0755}}
      - {src: docs/*, dst: /usr/share/doc/holdfast/, file_info: *file}
      - {src: LICENSE, dst: /usr/share/doc/holdfast/copyright, file_info: *file}

snapshot:
  version_template: "{{ incpatch .Version }}-dev.{{ .CommitTimestamp }}.g{{ .ShortCommit }}"

checksum:
  name_template: checksums.txt

# CHANGELOG.md is written for users, and publishing is a step of its own.
changelog:
  disable: true
release:
  disable: true

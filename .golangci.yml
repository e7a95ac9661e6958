version: "2"

run:
  timeout: 15m

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam

  settings:
    # Which package may import which. A rule applies to the files it lists.
    # "allow" names the exceptions to "deny"; the longest prefix wins.
    depguard:
      rules:
        docker-sdk:
          list-mode: lax
          files: [$all, "!**/internal/engine/**"]
          allow: [github.com/docker/go-units]
          deny:
            - pkg: github.com/docker/
              desc: only internal/engine imports the Docker and Compose SDKs
            - pkg: github.com/moby/moby/
              desc: only internal/engine imports the Docker and Compose SDKs
        compose-model:
          list-mode: lax
          files: [$all, "!**/internal/engine/**", "!**/internal/compile/**", "!**/internal/lineage/**"]
          deny:
            - pkg: github.com/compose-spec/compose-go
              desc: only internal/engine, internal/compile and internal/lineage see Compose's model
        s3-client:
          list-mode: lax
          files: [$all, "!**/internal/repo/backend/s3/**", "!**/internal/offhost/**"]
          deny:
            - pkg: github.com/minio/
              desc: the agent is every container's guard, and must not carry an S3 client
        store:
          list-mode: lax
          files: ["${config-path}/store/**"]
          allow: [github.com/holdfast/holdfast/store]
          deny:
            - pkg: github.com/holdfast/holdfast
              desc: store is public and stands alone
        repo:
          list-mode: lax
          files: ["**/internal/repo/**"]
          allow:
            - github.com/holdfast/holdfast/internal/repo
            - github.com/holdfast/holdfast/internal/testbed/must
          deny:
            - pkg: github.com/holdfast/holdfast/internal
              desc: internal/repo knows restic's format and nothing of Holdfast
        plan:
          list-mode: lax
          files: ["**/internal/plan/**"]
          allow:
            - github.com/holdfast/holdfast/store
            - github.com/holdfast/holdfast/internal/fault
            - github.com/holdfast/holdfast/internal/plan
          deny:
            - pkg: github.com/holdfast/holdfast
              desc: a plan is a value; it needs only store and internal/fault
        seal:
          list-mode: lax
          files: ["**/internal/seal/**"]
          allow: [github.com/holdfast/holdfast/internal/plan]
          deny:
            - pkg: github.com/holdfast/holdfast
              desc: a report is a value; it needs only the plan
        pure:
          list-mode: lax
          files: ["**/internal/compile/**", "**/internal/lineage/**", "**/internal/seal/**", "**/internal/decide/**", "**/internal/layout/**", "!$test"]
          deny:
            - pkg: os
              desc: a pure package is given its facts
            - pkg: github.com/holdfast/holdfast/internal/engine
              desc: a pure package is given its facts
            - pkg: github.com/holdfast/holdfast/internal/deploy
              desc: a pure package is given its facts
        session:
          list-mode: lax
          files: ["**/internal/session/**", "**/internal/capture/**", "**/internal/audit/**"]
          deny:
            - pkg: github.com/holdfast/holdfast/internal/deploy
              desc: only the pipeline stops and starts services
        stack:
          list-mode: lax
          files: [$all, "!**/internal/cli/**", "!**/internal/stack/**"]
          deny:
            - pkg: github.com/holdfast/holdfast/internal/stack
              desc: a stack is made of deploys, and no deploy knows of more than its part
        ui:
          list-mode: lax
          files: [$all, "!**/internal/cli/**", "!**/internal/ui/**"]
          deny:
            - pkg: github.com/holdfast/holdfast/internal/ui
              desc: only internal/cli shows anything to the user
        testbed:
          list-mode: lax
          files: [$all, "!$test", "!${config-path}/bench/**", "!**/internal/testbed/**"]
          deny:
            - pkg: github.com/holdfast/holdfast/internal/testbed
              desc: the test bed is for tests and benchmarks

    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]

    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print(f|ln)?|print|println|log\.(Print|Fatal)(f|ln)?)$
          msg: only internal/ui prints

    revive:
      rules:
        - name: context-as-argument
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming

  exclusions:
    rules:
      - path: ^(internal/ui|cmd|bench|test|examples)/|_test\.go$
        linters: [forbidigo]
      # A deferred Close is clean-up. Code that writes checks its own Close.
      - source: ^\s*defer .*\.Close\(\)
        linters: [errcheck]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

version: "2"

run:
  build-tags: [lab, kernel, image, dist]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test helper's parameter documents its call sites even when they all agree.
      - path: ^test/|_test\.go$
        linters: [unparam]
      - path: ^test/|_test\.go$
        text: context-as-argument

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gpuberth/gpuberth]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

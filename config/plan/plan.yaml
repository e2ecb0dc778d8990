# yaml-language-server: $schema=../schemas/plan.json
# An example maintenance window. Run it with `rollcage plan run config/plan/plan.yaml`.
# docs/plans.md describes every key.
name: example
# windows: ["Sat 21:00-05:00 Europe/Berlin"]

defaults:
  values: {greeting: hello}

clusters:
  # With no `context` or `kubeconfig` here, rollcage uses the flags or the current kube context.
  main: {}

steps:
  - type: Infra
    source: infra
    values:
      release: "2026.12"
      api_token: {fromEnv: EXAMPLE_API_KEY}
    budget: {add: 5, change: 5, delete: 0}
  - {type: Roll, maxSurge: 1}
  - {type: Preflight, timeout: 5m}
  - type: Addons
    source: addons
    values:
      apiKey: {fromEnv: EXAMPLE_API_KEY}
    budget: {delete: 2}

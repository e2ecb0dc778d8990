# yaml-language-server: $schema=../schemas/plan.json
# A typical kOps maintenance window. Run it with `rollcage plan run config/kops-window/plan.yaml`.
# It needs kops on PATH, and KOPS_STATE_STORE in the environment.
# Replace prod.example.com with your cluster's name in all three places.
# For a new Kubernetes version, use the order in docs/your-cluster.md, which finishes the control plane first.
name: kops-window

clusters:
  prod: {name: prod.example.com}

steps:
  # A Command step is skipped if its arguments and inputs are unchanged since it last succeeded.
  - type: Command
    name: replace
    run: [kops, replace, --name, prod.example.com, -f, cluster.yaml]
    inputs: [cluster.yaml]
  - type: Command
    name: update
    run: [kops, update, cluster, --name, prod.example.com, --yes]
    inputs: [cluster.yaml]
    timeout: 20m
  - type: Roll

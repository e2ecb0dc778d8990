about: The bastion, control plane and workers are replaced with no problems.
cluster: staging
region: us-east-2
zones: 2
groups:
  - {name: bastion, role: Bastion, size: 1, outdated: 1, version: 4}
  - {name: control-plane, role: ControlPlane, size: 3, outdated: 3, version: 18}
  - {name: nodes, size: 5, outdated: 5, version: 42}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: shop/frontend, replicas: 12, minAvailable: 6}
  - {name: batch/worker, replicas: 8}

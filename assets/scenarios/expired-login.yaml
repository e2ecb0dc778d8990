about: The cloud login expires mid-roll. The roll holds until you retry.
cluster: prod-ap
region: ap-southeast-2
zones: 1
loginLapse: {after: 90s, lasts: 2m}
groups:
  - {name: control-plane, role: ControlPlane, size: 3, version: 17}
  - {name: nodes, size: 3, outdated: 3, version: 42}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: shop/frontend, replicas: 12, minAvailable: 9}

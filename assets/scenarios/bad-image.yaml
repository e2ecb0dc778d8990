about: The first new machine never joins, so the roll holds before any drain.
cluster: prod-us
region: us-east-1
groups:
  - {name: control-plane, role: ControlPlane, size: 3, version: 17}
  - {name: nodes, size: 4, outdated: 4, version: 43, image: never-joins}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: shop/frontend, replicas: 12, minAvailable: 10}

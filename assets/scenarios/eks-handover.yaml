about: The EKS node group blue hands its machines over to green, one at a time, with every promise kept.
cluster: shop-eks
handover: {from: blue, to: green}
groups:
  - {name: blue, kind: eks, size: 4, outdated: 4, version: 12, max: 6}
  - {name: green, kind: eks, size: 0, version: 12, max: 1}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: shop/checkout, replicas: 6, minAvailable: 5}
  - {name: shop/frontend, replicas: 12, minAvailable: 9}

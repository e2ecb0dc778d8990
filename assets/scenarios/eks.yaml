about: Two EKS managed node groups are a release behind. EKS updates each itself, and a PDB delays one of its drains.
cluster: shop-eks
zones: 2
groups:
  - {name: system, kind: eks, size: 2, outdated: 2, version: 12}
  - {name: workers, kind: eks, size: 4, outdated: 4, version: 12, max: 8}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: kube-system/coredns, replicas: 2, minAvailable: 1, groups: [system]}
  - {name: shop/checkout, replicas: 6, minAvailable: 5, stall: 100s, groups: [workers]}
  - {name: shop/frontend, replicas: 12, minAvailable: 9, groups: [workers]}

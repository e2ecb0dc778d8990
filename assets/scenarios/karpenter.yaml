about: Karpenter's NodePools have drifted. Karpenter is fenced out while each gets a canary and is rolled.
cluster: shop-eks
groups:
  - {name: system, size: 2, outdated: 1, max: 3}
  - {name: general, kind: karpenter, size: 4, outdated: 4}
  - {name: inference, kind: karpenter-static, size: 2, outdated: 2, machineType: g6.xlarge}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: kube-system/karpenter, replicas: 2, minAvailable: 1, groups: [system]}
  - {name: shop/frontend, replicas: 12, minAvailable: 10, groups: [general]}
  - {name: shop/orders, kind: StatefulSet, replicas: 3, minAvailable: 2, volume: 10s, groups: [general]}
  - {name: ml/ranker, replicas: 4, minAvailable: 3, groups: [inference]}

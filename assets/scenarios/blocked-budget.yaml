about: Two of the five groups are outdated, and a PDB blocks a drain for a while.
cluster: prod-eu
region: eu-west-1
zones: 2
groups:
  - {name: bastion, role: Bastion, size: 1, version: 3}
  - {name: control-plane, role: ControlPlane, size: 3, version: 17}
  - {name: nodes-a, size: 3, outdated: 3, version: 42, balancer: 20s}
  - {name: nodes-b, size: 5, outdated: 3, version: 42, max: 6}
  - {name: nodes-gpu, size: 2, version: 9, machineType: g5.xlarge}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: kube-system/coredns, replicas: 2, minAvailable: 1, criticality: cluster-critical}
  - {name: shop/checkout, replicas: 6, minAvailable: 5, stall: 100s}
  - {name: shop/frontend, replicas: 18, minAvailable: 14}
  - {name: shop/search, replicas: 10, localData: true}
  - {name: payments/api, replicas: 9, minAvailable: 7}
  - {name: data/postgres, kind: StatefulSet, replicas: 3, minAvailable: 2, volume: 12s}
  - {name: batch/worker, replicas: 14}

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
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical, requests: {cpu: 25m, memory: 64Mi}}
  - {name: kube-system/coredns, replicas: 2, minAvailable: 1, criticality: cluster-critical, requests: {cpu: 100m, memory: 70Mi}}
  - {name: shop/checkout, replicas: 6, minAvailable: 5, stall: 100s, requests: {cpu: 250m, memory: 512Mi}}
  - {name: shop/frontend, replicas: 18, minAvailable: 14, requests: {cpu: 100m, memory: 256Mi}}
  - {name: shop/search, replicas: 10, localData: true, requests: {cpu: 200m, memory: 1Gi}}
  - {name: payments/api, replicas: 9, minAvailable: 7, requests: {cpu: 150m, memory: 512Mi}}
  - {name: data/postgres, kind: StatefulSet, replicas: 3, minAvailable: 2, volume: 12s, requests: {cpu: 500m, memory: 2Gi}}
  - {name: batch/worker, replicas: 14, requests: {cpu: 100m, memory: 256Mi}}

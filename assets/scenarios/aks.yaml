about: AKS upgrades each pool itself, and a PDB blocks one of its drains.
cluster: aks-prod
region: northeurope
groups:
  - {name: system, kind: uniform, managedBy: Aks, size: 2, outdated: 2, version: 12}
  - {name: user, kind: uniform, managedBy: Aks, size: 4, outdated: 4, version: 12}
workloads:
  - {name: kube-system/cloud-node-manager, kind: DaemonSet, criticality: node-critical}
  - {name: shop/checkout, replicas: 6, minAvailable: 5, stall: 100s}
  - {name: shop/frontend, replicas: 12, minAvailable: 9}

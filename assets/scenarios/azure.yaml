about: Azure scale sets, whose changes take time. Also try --strategy reimage.
cluster: prod-weu
region: westeurope
groups:
  - {name: control-plane, role: ControlPlane, kind: uniform, size: 3, version: 17}
  - {name: nodes, kind: uniform, size: 4, outdated: 3, version: 42}
  - {name: batch, kind: uniform, size: 2, outdated: 2, version: 42, machineType: Standard_F8s_v2}
workloads:
  - {name: kube-system/cloud-node-manager, kind: DaemonSet, criticality: node-critical}
  - {name: shop/frontend, replicas: 12, minAvailable: 9}
  - {name: data/postgres, kind: StatefulSet, replicas: 3, minAvailable: 2, volume: 12s}
  - {name: batch/worker, replicas: 8}

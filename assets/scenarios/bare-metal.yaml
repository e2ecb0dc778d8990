about: A k3s cluster with no cloud. Your own command upgrades and reboots each Node.
cluster: rack-7
region: site-1
zones: 1
groups:
  - {name: servers, kind: label, role: ControlPlane, size: 3, outdated: 3}
  - {name: agents, kind: label, size: 4, outdated: 4}
workloads:
  - {name: kube-system/flannel, kind: DaemonSet, criticality: node-critical}
  - {name: shop/frontend, replicas: 8, minAvailable: 6}
  - {name: batch/worker, replicas: 4}

about: A disk ties a pod to one zone, and the surge machine lands in another.
# The roll goes on hold before it drains that pod's node. To let it finish, run it with --max-surge
# 0 --allow-downtime.
cluster: data-eu
groups:
  - {name: control-plane, role: ControlPlane, size: 3, version: 17}
  - {name: nodes, size: 3, outdated: 2, version: 42}
workloads:
  - {name: kube-system/ebs-csi-node, kind: DaemonSet, criticality: node-critical}
  - {name: data/postgres, kind: StatefulSet, replicas: 3, minAvailable: 2, volume: 12s, disks: [1, 2, 3]}
  - {name: shop/frontend, replicas: 9, minAvailable: 6}

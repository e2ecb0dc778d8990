about: Disks tie pods to their zones, so each replacement is launched in the same zone.
# With --surge-method capacity, a surge machine lands in another zone. The roll then goes on hold
# before it drains that pod's node.
cluster: data-eu
groups:
  - {name: control-plane, role: ControlPlane, size: 3, version: 17}
  - {name: nodes, size: 3, outdated: 2, version: 42}
workloads:
  - {name: kube-system/ebs-csi-node, kind: DaemonSet, criticality: node-critical}
  - {name: data/postgres, kind: StatefulSet, replicas: 3, minAvailable: 2, volume: 12s, disks: [1, 2, 3]}
  - {name: shop/frontend, replicas: 9, minAvailable: 6}

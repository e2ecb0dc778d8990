about: With --keep-serving, single replicas get an extra pod before their own is evicted.
# To see the same roll without it, press e in the start dialog, or pass --keep-serving=false.
cluster: shop-eu
zones: 1
keepServing: true
groups:
  - {name: control-plane, role: ControlPlane, size: 3, version: 17}
  - {name: nodes, size: 3, outdated: 3, version: 42}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: shop/login, replicas: 1, start: 40s}
  - {name: shop/ledger, replicas: 1, minAvailable: 1, start: 30s}
  - {name: shop/mailer, replicas: 1, recreate: true}
  - {name: shop/frontend, replicas: 6, minAvailable: 4}

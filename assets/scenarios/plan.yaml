about: A maintenance plan with Terraform, a roll, a preflight check and add-ons.
cluster: prod-eu
groups:
  - {name: control-plane, role: ControlPlane, size: 3, version: 18}
  - {name: nodes, size: 3, outdated: 3, version: 42}
workloads:
  - {name: kube-system/aws-node, kind: DaemonSet, criticality: node-critical}
  - {name: shop/frontend, replicas: 9, minAvailable: 6}
maintenance:
  plan: |
    name: march-patch
    clusters:
      eu: {values: {coredns: v1.12.4}}
    steps:
      - {type: Infra, source: infra, budget: {add: 2, change: 2, delete: 1}}
      - {type: Roll}
      - {type: Preflight}
      - {type: Addons, source: addons, budget: {delete: 0}}
  files:
    infra/main.tf: "# resourceChanges stands in for this."
    addons/coredns.yaml: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: coredns, namespace: kube-system}
      spec: {replicas: 3, template: {spec: {containers: [{name: coredns, image: "coredns:{{ coredns }}"}]}}}
    addons/metrics.yaml: |
      apiVersion: v1
      kind: Service
      metadata: {name: metrics, namespace: monitoring}
      ---
      apiVersion: v1
      kind: Namespace
      metadata: {name: monitoring}
  resourceChanges:
    - address: aws_security_group_rule.metrics
      change: {actions: [create], after: {type: ingress, from_port: 10250, to_port: 10250}}
    - address: aws_autoscaling_group.nodes
      change: {actions: [update], before: {health_check_grace_period: 120}, after: {health_check_grace_period: 300}}
    - address: aws_security_group_rule.ssh
      change: {actions: [delete]}
  objects:
    - apiVersion: storage.k8s.io/v1
      kind: StorageClass
      metadata: {name: gp3, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: coredns, namespace: kube-system, annotations: {rollcage/applied-by: march-patch/Addons}}
      spec: {replicas: 2, template: {spec: {containers: [{name: coredns, image: "coredns:v1.11.3"}]}}}

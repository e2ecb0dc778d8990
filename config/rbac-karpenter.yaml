# What rollcage needs for Karpenter's NodePools, in addition to rbac.yaml. It needs no cloud login.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollcage-karpenter-watcher}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [get, list]}
  # Optional: lets rollcage name the new image, and notice a node class that changes during a roll.
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [get]}
  - {apiGroups: [eks.amazonaws.com], resources: [nodeclasses], verbs: [get]}
  - {apiGroups: [karpenter.azure.com], resources: [aksnodeclasses], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollcage-karpenter-driver}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, patch, delete]}
  # Optional: needed only for --zero-budget, and for the surge of a static pool.
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [patch]}
  # Optional: needed only where the admission plugin OwnerReferencesPermissionEnforcement is on.
  - {apiGroups: [karpenter.sh], resources: [nodepools/finalizers], verbs: [update]}
---
# Replace the groups rollcage-watchers and rollcage-drivers with your own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollcage-karpenter-watcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcage-karpenter-watcher}
subjects:
  - {kind: Group, name: rollcage-watchers}
  - {kind: Group, name: rollcage-drivers}
  - {kind: ServiceAccount, name: rollcage, namespace: rollcage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollcage-karpenter-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcage-karpenter-driver}
subjects:
  - {kind: Group, name: rollcage-drivers}
  - {kind: ServiceAccount, name: rollcage, namespace: rollcage}

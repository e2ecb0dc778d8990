# Optional: lets the cockpit show the logs of pods. It is apart from rbac.yaml because logs can hold
# anything that a program prints. Replace the groups with your own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollcage-log-reader}
rules:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollcage-log-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcage-log-reader}
subjects:
  - {kind: Group, name: rollcage-watchers}
  - {kind: Group, name: rollcage-drivers}

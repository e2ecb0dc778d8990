# The minimum permissions for a watcher and a driver. Run rollcage with --state-namespace rollcage.
# It needs to list ConfigMaps, which RBAC cannot limit by name, so using kube-system would let it
# read other components' ConfigMaps.
apiVersion: v1
kind: Namespace
metadata: {name: rollcage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollcage-watcher}
rules:
  - {apiGroups: [""], resources: [nodes, pods, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  # Optional: without these, the checks that need them are reported as not checked.
  - {apiGroups: [""], resources: [persistentvolumes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  # Optional: without this, a drain waits for every Job's pod to finish.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  # Optional: rollcage uses the UID of kube-system to distinguish clusters that have the same name.
  # Without this rule, it compares their machines instead.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # Optional: lets a label group wait while system-upgrade-controller is updating a Node.
  - {apiGroups: [upgrade.cattle.io], resources: [plans], verbs: [list]}
  # Optional: lets the cockpit show Events on the detail page of a machine or a pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rollcage-watcher, namespace: rollcage}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rollcage], verbs: [list, watch]}
  # Lets a watcher pause, add a note, give a second approval and appear in the list of watchers.
  # Leave it out for users who only run with --read-only.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [rollcage-inbox], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollcage-driver}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Optional: needed only for the remedies --scale-up and --delete-pod, and for --disable-eviction.
  - {apiGroups: [apps], resources: [deployments/scale], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # Optional: needed only for --keep-serving. Some clusters allow that patch only together with delete.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rollcage-driver, namespace: rollcage}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rollcage], verbs: [update]}
---
# Drivers need both the watcher and the driver roles. Replace the groups rollcage-watchers and
# rollcage-drivers with your own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollcage-watcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcage-watcher}
subjects:
  - {kind: Group, name: rollcage-watchers}
  - {kind: Group, name: rollcage-drivers}
  - {kind: ServiceAccount, name: rollcage, namespace: rollcage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rollcage-watcher, namespace: rollcage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollcage-watcher}
subjects:
  - {kind: Group, name: rollcage-watchers}
  - {kind: Group, name: rollcage-drivers}
  - {kind: ServiceAccount, name: rollcage, namespace: rollcage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollcage-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcage-driver}
subjects:
  - {kind: Group, name: rollcage-drivers}
  - {kind: ServiceAccount, name: rollcage, namespace: rollcage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rollcage-driver, namespace: rollcage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollcage-driver}
subjects:
  - {kind: Group, name: rollcage-drivers}
  - {kind: ServiceAccount, name: rollcage, namespace: rollcage}

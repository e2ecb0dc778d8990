# An unattended roll. Apply rbac.yaml first, and give the ServiceAccount a cloud role with
# aws-watcher-policy.json and aws-driver-policy.json.
# Follow it from a laptop with: rollcage watch --state-namespace rollcage
apiVersion: v1
kind: ServiceAccount
metadata: {name: rollcage, namespace: rollcage}
---
apiVersion: batch/v1
kind: Job
metadata: {name: rollcage, namespace: rollcage}
spec:
  backoffLimit: 3
  # The evicted pod lets go of the lease before the next one asks for it.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # Its own eviction is part of the roll. The next pod resumes from the cluster's journal.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # Bad settings, a hold and a hand-over all need a person.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3, 4]}
  template:
    spec:
      serviceAccountName: rollcage
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: rollcage
          # Build it with the Dockerfile, and push it to your registry.
          image: rollcage:0.1.0
          args: [roll, --yes, --state-namespace=rollcage, --state-dir=/state]
          env:
            - name: ROLLCAGE_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: state, mountPath: /state}]
      volumes: [{name: state, emptyDir: {}}]

# Runs a roll unattended, as a Job. Apply rbac.yaml first, and give the ServiceAccount an IAM role
# with aws-watcher-policy.json and aws-driver-policy.json.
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
  # Start a new pod only after the evicted one has exited, and so has released the lease.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # The roll evicts this pod when it drains the pod's Node, so that is not a failure. The next
      # pod resumes from the cluster's copy of the journal.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # Do not retry after bad settings (2), a hold (3) or a take-over (4): each needs a person.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3, 4]}
  template:
    spec:
      serviceAccountName: rollcage
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rollcage
          # Build this image with the Dockerfile, and push it to your registry.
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

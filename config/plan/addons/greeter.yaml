apiVersion: v1
kind: ConfigMap
metadata: {name: greeter, namespace: example}
data:
  greeting: {{ greeting | tojson }}
---
apiVersion: v1
kind: Secret
metadata: {name: greeter, namespace: example}
stringData:
  apiKey: {{ apiKey | tojson }}

apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: valkey
spec:
  serviceName: valkey
  selector:
    matchLabels: { app: valkey }
  template:
    metadata:
      labels: { app: valkey }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999 }
      containers:
        - name: valkey
          image: valkey/valkey:8
          command: [valkey-server, --appendonly, "yes", --appendfsync, always, --maxmemory, 3gb, --maxmemory-policy, noeviction, --protected-mode, "no"]
          readinessProbe:
            exec: { command: [valkey-cli, ping] }
          resources:
            requests: { cpu: "1", memory: 4Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: valkey
spec:
  clusterIP: None
  selector: { app: valkey }
  ports:
    - { port: 6379 }
---
# Valkey has no password here, so only the cloud may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: { app: valkey }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: sidewire-cloud }

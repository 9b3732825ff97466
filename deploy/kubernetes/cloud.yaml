# It needs the image sidewire-cloud in your registry, and three objects of yours:
#   the Secret sidewire-tokens (any *.toml files of tokens), the TLS Secret sidewire-tls, and
#   the PersistentVolumeClaim sidewire-bundles, with one directory for each bundle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sidewire-cloud
spec:
  selector:
    matchLabels: { app: sidewire-cloud }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: sidewire-cloud }
    spec:
      automountServiceAccountToken: false
      # A Service's variables would otherwise be read as SIDEWIRE_* flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: cloud
          image: sidewire-cloud:0.1.0
          args:
            - --model=/etc/sidewire/bundles
            # For a fleet, give your PostgreSQL's address here, with PGPASSWORD from a Secret.
            - --store=redis://valkey:6379
            # Results live in Valkey's memory: 3 GB hold about 7,000,000.
            - --results-retention=24h
            - --tokens=/etc/sidewire/tokens
            - --tls-cert=/etc/sidewire/tls/tls.crt
            - --tls-key=/etc/sidewire/tls/tls.key
            - --admin-listen=0.0.0.0:7434
            - --threads=1
          ports:
            - { name: grpc, containerPort: 7433 }
            - { name: admin, containerPort: 7434 }
          livenessProbe:
            httpGet: { path: /v2/health/live, port: admin }
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: admin }
            periodSeconds: 2
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: bundles, mountPath: /etc/sidewire/bundles, readOnly: true }
            - { name: tokens, mountPath: /etc/sidewire/tokens, readOnly: true }
            - { name: tls, mountPath: /etc/sidewire/tls, readOnly: true }
      volumes:
        - { name: bundles, persistentVolumeClaim: { claimName: sidewire-bundles, readOnly: true } }
        # A Secret holds about 8,000 tokens. For more, list further Secrets, each with its own file name.
        - name: tokens
          projected:
            sources:
              - secret: { name: sidewire-tokens }
        - { name: tls, secret: { secretName: sidewire-tls } }
---
apiVersion: v1
kind: Service
metadata:
  name: sidewire-cloud
spec:
  type: LoadBalancer
  selector: { app: sidewire-cloud }
  ports:
    - { name: grpc, port: 7433, targetPort: grpc }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sidewire-cloud
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: sidewire-cloud }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sidewire-cloud
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: sidewire-cloud }

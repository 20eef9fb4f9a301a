# Serves the plans that kubernetes-build.yaml has built. Apply this only once that Job is complete,
# since a pod holds a GPU from its start, and the build may need that one.
# Fill in the image and the GPU's name. The secret `h2ce` must hold the key, as `api-key`.
# For a new image or model, change -v1 in both files: the old pods serve until the new are ready.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: h2ce
spec:
  selector:
    matchLabels: { app: h2ce }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: h2ce }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8002" }
    spec:
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      terminationGracePeriodSeconds: 100 # preStop's 45, the drain's 30, and up to 20 to exit.
      automountServiceAccountToken: false
      containers:
        - name: h2ce
          image: registry.example.com/h2ce:0.3.0
          # A client keeps its connection, and so its pod. Closing connections gracefully after
          # 20 seconds moves clients to new pods, and off those that are leaving. The HTTP API
          # does so by itself, and the last option does it for gRPC.
          args:
            - serve
            - /data/plans-v1
            - --host=0.0.0.0
            - --rest-port=8080
            - --drain-seconds=30
            - --
            - --grpc-max-connection-age=20000
          env:
            - name: H2CE_API_KEY
              valueFrom:
                secretKeyRef: { name: h2ce, key: api-key }
          ports:
            - { name: rest, containerPort: 8080 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { nvidia.com/gpu: 1, memory: 16Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # /health passes once the front has checked every engine, and until it begins to drain.
          startupProbe:
            httpGet: { path: /health, port: rest }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /health, port: rest }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: rest }
            timeoutSeconds: 5
            failureThreshold: 6
          # A stopping server refuses new requests. So the pod first waits, out of the Service,
          # until its connections have aged out.
          lifecycle:
            preStop:
              exec: { command: [sleep, "45"] }
          volumeMounts:
            - { name: models, mountPath: /data, readOnly: true }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: h2ce-models, readOnly: true }
        - name: shared-memory # The Python steps' tensors pass through it. 64 MB is too little.
          emptyDir: { medium: Memory, sizeLimit: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: h2ce
spec:
  selector: { app: h2ce }
  ports:
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: grpc }
    - { name: rest, port: 8080, targetPort: rest, appProtocol: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: h2ce
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: h2ce }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: h2ce_queue_milliseconds } # From the adapter rule in docs/gpu.md.
        target: { type: AverageValue, averageValue: "10" }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 600 }

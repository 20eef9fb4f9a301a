# Builds the plans that kubernetes.yaml serves. Wait for this Job to complete before you apply that.
# Fill in the image and the GPU's name. The claim `h2ce-models` must hold the ONNX export as onnx/,
# be writable by user 1000, and be readable from several nodes. docs/gpu.md has the steps.
#
# The build gets the next free GPU, ahead of any pod that the autoscaler adds, and evicts no one.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: h2ce-next-in-line
value: 1000
preemptionPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  name: h2ce-build-v1
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      priorityClassName: h2ce-next-in-line
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3 # The same as in kubernetes.yaml.
      containers:
        - name: build
          image: registry.example.com/h2ce:0.3.0
          args: [build, /data/onnx, /data/plans-v1, --timing-cache, /data/h2ce.timing]
          resources:
            limits: { nvidia.com/gpu: 1, memory: 16Gi }
          volumeMounts:
            - { name: models, mountPath: /data }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: h2ce-models }

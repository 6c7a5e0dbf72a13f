# Three replicas, each with a GPU. docs/fleet.md explains it.
# Set the image to one that you have built and pushed, and the model:  kubectl apply -f kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pagoda
spec:
  replicas: 3
  selector:
    matchLabels: {app: pagoda}
  # One at a time, and with no GPU to spare.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app: pagoda}
    spec:
      # Or the Service below would set PAGODA_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than the delay and drain-seconds together.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: pagoda
          image: registry.example.com/pagoda:0.1.0
          env:
            - {name: PAGODA_HF_REPO, value: HuggingFaceTB/SmolLM2-360M-Instruct}
            # Fail, rather than run on the CPU, if the GPU cannot be used.
            - {name: PAGODA_DEVICE, value: cuda}
            - {name: PAGODA_DRAIN_DELAY_SECONDS, value: "10"}
            # A pod's disk goes with it, so pages last in the shared store instead.
            - {name: PAGODA_KV_DIR, value: ""}
            - {name: PAGODA_LOG_JSON, value: "true"}
          # For PAGODA_API_KEY, PAGODA_KV_STORE and HF_TOKEN. Without a key, clients call `pagoda` or
          # `pagoda.NAMESPACE.svc`; list other names, such as a gateway's, in PAGODA_ALLOWED_HOSTS.
          envFrom:
            - secretRef: {name: pagoda, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "2", memory: 8Gi, nvidia.com/gpu: 1}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          # An hour for the download and the load.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 720
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 2
          # After a fault of the GPU, only a restart may help.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: pagoda
spec:
  selector: {app: pagoda}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pagoda
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: pagoda}

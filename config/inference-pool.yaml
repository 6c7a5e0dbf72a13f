# The pods of kubernetes.yaml, for a gateway with the Gateway API Inference Extension. It needs that
# project's CRDs, and its endpoint picker behind the Service named here. Point an HTTPRoute at it.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: pagoda
spec:
  selector:
    matchLabels: {app: pagoda}
  targetPorts:
    - number: 8080
  endpointPickerRef:
    name: pagoda-epp
    port: {number: 9002}
    # Any replica gives the same answer.
    failureMode: FailOpen

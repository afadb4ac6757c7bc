apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.tachograph.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "gpu.tachograph.dev"

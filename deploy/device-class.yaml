apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tachograph-gpu
spec:
  selectors:
    - cel:
        expression: device.driver == "tachograph-gpu"

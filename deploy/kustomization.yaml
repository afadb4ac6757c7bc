apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - own-node-policy.yaml
  - device-class.yaml
  - scheduler-guard.yaml
  - daemonset.yaml
images:
  # Set newName and newTag to where you pushed the image.
  - name: tachograph-agent
    newName: tachograph-agent
    newTag: latest

# One request for several shareable GPUs crashes the scheduler of Kubernetes 1.34, for the whole cluster.
# This refuses such claims, whoever writes them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tacho-one-gpu-a-request
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
  variables:
    - name: requests
      expression: >-
        (request.kind.kind == "ResourceClaim" ? object.spec : object.spec.spec).?devices.?requests.orValue([])
  validations:
    - expression: >-
        variables.requests.all(one, (has(one.exactly) ? [one.exactly] : one.?firstAvailable.orValue([])).all(way,
          way.deviceClassName != "tachograph-gpu" || way.?count.orValue(0) == 1))
      message: >-
        a request for several GPUs of tachograph-gpu can crash the scheduler: write one request for each GPU,
        with the constraint `distinctAttribute: tachograph-gpu/uuid`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tacho-one-gpu-a-request
spec:
  policyName: tacho-one-gpu-a-request
  validationActions: [Deny]

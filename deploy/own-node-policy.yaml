# RBAC cannot say "only this node's", but a pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tacho-agent-own-node
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == "system:serviceaccount:tachograph:tacho-agent"
  variables:
    - name: spec
      expression: '(request.operation == "DELETE" ? oldObject : object).spec'
    - name: nodes
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
  validations:
    - expression: >-
        variables.spec.driver == "tachograph-gpu" && variables.spec.?nodeName.orValue("") in variables.nodes
      message: an agent may change only the slices of its own driver on its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tacho-agent-own-node
spec:
  policyName: tacho-agent-own-node
  validationActions: [Deny]

apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tacho-agent
  namespace: tachograph
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tacho-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tacho-agent
    spec:
      nodeSelector:
        tachograph/share-gpus: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      serviceAccountName: tacho-agent
      priorityClassName: system-node-critical
      runtimeClassName: nvidia
      # To match the driver's pids to pods, and to stop those that stay over their share.
      hostPID: true
      containers:
        - name: agent
          image: tachograph-agent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [KILL]}
            seccompProfile: {type: RuntimeDefault}
            # The default profiles forbid signals to other containers, and writes to kubelet's folders.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          # Kubelet is told the socket's path, so each is mounted where the node has it.
          volumeMounts:
            - {name: plugin, mountPath: /var/lib/kubelet/plugins/tachograph-gpu}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: static-cdi, mountPath: /etc/cdi, readOnly: true}
            - {name: dynamic-cdi, mountPath: /var/run/cdi}
      volumes:
        - name: plugin
          hostPath: {path: /var/lib/kubelet/plugins/tachograph-gpu, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: static-cdi
          hostPath: {path: /etc/cdi, type: DirectoryOrCreate}
        - name: dynamic-cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}

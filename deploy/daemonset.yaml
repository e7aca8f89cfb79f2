# One tracer on each node. Put your own registry's name for the image in place of rdmatrace:0.2.0.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmatrace
  namespace: kube-system
  labels: {app.kubernetes.io/name: rdmatrace}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rdmatrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rdmatrace}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9779"}
    spec:
      # Records carry the node's process ids, and devices belong to the node's network namespace.
      # Through the node's first process the tracer finds the container runtime, and asks it about pods.
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # Removing mlx5's probes takes a while.
      terminationGracePeriodSeconds: 60
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: rdmatrace
          image: rdmatrace:0.2.0
          args: ["--json", "--metrics", "$(NODE_ADDRESS):9779"]
          env:
            - name: RDMATRACE_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # On a node that has only IPv6, put brackets around it in the arguments.
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports: [{name: metrics, containerPort: 9779}]
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            # Planning needs more than tracing, and BPF maps count too.
            limits: {memory: 512Mi}
          # Only a privileged container may write to tracefs and see the node's cgroups.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: sys, mountPath: /sys}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: boot, mountPath: /boot, readOnly: true}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: modules, hostPath: {path: /lib/modules, type: Directory}}
        - {name: boot, hostPath: {path: /boot}}

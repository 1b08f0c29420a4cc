# It needs the Secret `fairq`: see docs/cluster/deploy.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: fairq, namespace: fairq}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 50Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fairq, namespace: fairq}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: fairq}}
  template:
    metadata:
      labels: {app: fairq}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7420", prometheus.io/scheme: https}
    spec:
      serviceAccountName: fairq-server
      # The Service's variables would be taken for flags, as FAIRQ_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: fairq
          args: [server, --host, 0.0.0.0, --dir, /var/lib/fairq, --worker-url, "https://fairq.fairq:7420"]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: FAIRQ_ADVERTISE_URL, value: "https://$(POD_IP):7420"}
          envFrom: [{secretRef: {name: fairq}}]
          ports: [{name: https, containerPort: 7420}]
          startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fairq}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: fairq}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: fairq, namespace: fairq}
spec:
  selector: {app: fairq}
  ports: [{name: https, port: 7420, targetPort: https}]

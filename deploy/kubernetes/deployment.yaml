apiVersion: apps/v1
kind: Deployment
metadata:
  name: qualm
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: qualm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: qualm}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 80  # the pause before SIGTERM, drain_timeout, and the last commit
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: qualm}
      containers:
        - name: gateway
          image: qualm
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - secretRef: {name: qualm}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}  # the probe needs several gigabytes more
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300  # time to download a reader
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              # SIGTERM closes the port at once, and the Service takes a moment to stop sending.
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/qualm, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: qualm}
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}

apiVersion: v1
kind: Service
metadata:
  name: qualm
spec:
  selector: {app.kubernetes.io/name: qualm}
  ports:
    - {name: http, port: 80, targetPort: http}

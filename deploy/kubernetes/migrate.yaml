# Run it to its end before each release: `kubectl create`, which gives it a new name each time.
apiVersion: batch/v1
kind: Job
metadata: {generateName: perdure-migrate-}
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: migrate
          image: registry.example.com/my-agents:1
          args: [migrate]
          envFrom: [{secretRef: {name: perdure}}]

# A server beside the trainer and its producers, which reach it through shared memory. It needs no
# chart, network or secrets. The trainer's image is as in training-job.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: lines
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # Only the server's own user may use its socket.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: socket
          emptyDir: {}
      initContainers:
        - name: batchwire
          image: example.invalid/batchwire:0.1.0
          # That makes it a sidecar, which starts first and stops last.
          restartPolicy: Always
          args: [serve, --socket=/run/batchwire/socket, --max-memory=2GiB]
          startupProbe:
            exec: {command: [batchwire, sessions, "local:/run/batchwire/socket"]}
            periodSeconds: 1
            failureThreshold: 30
          resources: {limits: {memory: 3Gi}}
          volumeMounts: &mounts [{name: socket, mountPath: /run/batchwire}]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: trainer
          image: example.invalid/trainer
          command: [torchrun, --standalone, --nproc-per-node=2, lines_trainer.py, "local:/run/batchwire/socket"]
          volumeMounts: *mounts
          securityContext: *restricted
        - name: producer-0
          image: example.invalid/trainer
          command: [python, lines_producer.py, "local:/run/batchwire/socket", "0"]
          volumeMounts: *mounts
          securityContext: *restricted
        - name: producer-1
          image: example.invalid/trainer
          command: [python, lines_producer.py, "local:/run/batchwire/socket", "1"]
          volumeMounts: *mounts
          securityContext: *restricted

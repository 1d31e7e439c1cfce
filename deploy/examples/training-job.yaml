# A trainer with two ranks, fed by two producer pods through the chart's release "batchwire". The
# image is yours: it needs batchwire, torch, and client/examples as its working directory.
apiVersion: batch/v1
kind: Job
metadata:
  name: lines-trainer
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: secrets
          secret: {secretName: batchwire-client}
      containers:
        - name: trainer
          image: example.invalid/trainer
          command: [torchrun, --standalone, --nproc-per-node=2, lines_trainer.py, "batchwire:50051"]
          env: [{name: SECRETS, value: /etc/batchwire}]
          volumeMounts: [{name: secrets, mountPath: /etc/batchwire}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lines-producers
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: secrets
          secret: {secretName: batchwire-client}
      containers:
        - name: producer
          image: example.invalid/trainer
          command: [python, lines_producer.py, "batchwire:50051", $(JOB_COMPLETION_INDEX)]
          env: [{name: SECRETS, value: /etc/batchwire}]
          volumeMounts: [{name: secrets, mountPath: /etc/batchwire}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

# Trains with torchrun on two machines until the run is done or gives up: kubectl apply -f job.yaml
# Put in your image, your script and a ReadWriteMany volume. Needs Kubernetes 1.29.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None # Gives pod N the name train-N.train.
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  podReplacementPolicy: Failed # A pod has finished its save before the next one starts.
  backoffLimit: 6 # For pods that are killed, as by the out-of-memory killer.
  podFailurePolicy:
    rules:
      - action: Ignore # Evicted, preempted, or its node is gone.
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      - action: Ignore # Saved and stopped, also because another pod was.
        onExitCodes:
          operator: In
          values: [75]
      - action: FailJob # Relight has already restarted whatever a restart can fix.
        onExitCodes:
          operator: NotIn
          values: [64, 74, 137] # The directory is still in use, a save failed, or it was killed.
  template:
    spec:
      restartPolicy: Never
      subdomain: train
      terminationGracePeriodSeconds: 300 # Above --grace.
      containers:
        - name: train
          image: your-image
          command: [relight, run, --dir, /runs/gpt, --grace, 4m, --]
          args:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=gpu
            - --node-rank=$(INDEX)
            - --master-addr=train-0.train
            - train.py
            - /runs/gpt
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            limits:
              nvidia.com/gpu: 8
              memory: 512Gi
          volumeMounts:
            - name: runs
              mountPath: /runs
            - name: shared-memory
              mountPath: /dev/shm
      volumes:
        - name: runs
          persistentVolumeClaim:
            claimName: runs
        - name: shared-memory # For NCCL and data loaders.
          emptyDir:
            medium: Memory

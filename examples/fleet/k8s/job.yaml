# Each pod builds and pushes one image, with no engine and no privileges. See docs/fleets.md.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: fleet-
  labels:
    app: fleet
spec:
  completionMode: Indexed
  # This is the number of names in `args`.
  completions: 3
  parallelism: 2
  # An image that fails does not stop the others.
  backoffLimitPerIndex: 2
  podFailurePolicy:
    rules:
      # A stale lock or a faulty spec would only fail again.
      - action: FailIndex
        onExitCodes: { operator: In, values: [1, 2] }
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app: fleet
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/arch: amd64
      containers:
        - name: build
          image: registry.example.com/team/builder
          command:
            - bash
            - -euc
            - |
              name=${*:JOB_COMPLETION_INDEX+1:1}
              : "${name:?completions is greater than the number of names in args}"
              ln -s /logins/netrc "$HOME/.netrc"
              git init --quiet project
              cd project
              git fetch --quiet --depth 1 -- "$PROJECT" "$REVISION"
              git checkout --quiet FETCH_HEAD
              exec imagebuild build "$name" --locked --engine none --platform linux/amd64 \
                --cache-from "$REGISTRY/$name" --cache-from "$REGISTRY/$1" --push "$REGISTRY/$name"
            - fleet
          # The image whose layers the others share comes first, so its pod starts first.
          args: [base, reports, scoring]
          env:
            - name: PROJECT
              value: https://git.example.com/team/images.git
            # Give a commit's full hash, so that every pod builds the same one.
            - name: REVISION
              value: main
            - name: REGISTRY
              value: registry.example.com/team
            - name: HOME
              value: /work
            - name: DOCKER_CONFIG
              value: /logins
          workingDir: /work
          # The pod's own root, with the default capabilities, is enough for chroot and dpkg.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            seccompProfile: { type: RuntimeDefault }
          resources:
            requests: { cpu: 1, memory: 1Gi, ephemeral-storage: 4Gi }
          volumeMounts:
            - { name: work, mountPath: /work }
            - { name: logins, mountPath: /logins, readOnly: true }
      volumes:
        - name: work
          emptyDir: {}
        - name: logins
          secret: { secretName: fleet-logins, optional: true }

# Builds and verifies each default image, moves the tag to what was verified, and pins the manifests to it.
name: Publish images

on:
  push:
    branches: [main, master]
  workflow_dispatch:

permissions: {}

concurrency:
  group: publish

defaults:
  run:
    shell: bash

env:
  # What pip installs imagebuild from.
  REQUIREMENT: ${{ vars.IMAGEBUILD_REQUIREMENT || '.' }}
  # The image NAME goes to REGISTRY/NAME. For another registry, change the "Log in" steps too.
  REGISTRY: ghcr.io/${{ github.repository }}
  # The locked files of all images are stored in REGISTRY/SOURCES, and later builds take them from there.
  SOURCES: imagebuild-sources
  # The manifests in MANIFESTS/NAME are pinned to the image NAME.
  MANIFESTS: deploy

jobs:
  list:
    name: List the images
    if: github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      images: ${{ steps.list.outputs.images }}
      on_cluster: ${{ steps.list.outputs.on_cluster }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      - name: List the default images
        id: list
        env:
          # The architectures that a cluster verifies, such as amd64. The others are verified in Docker.
          CLUSTER: ${{ vars.IMAGEBUILD_CLUSTER }}
        run: |
          archs=$(jq -cn --arg text "$CLUSTER" '[$text | scan("[^\\s,]+") | ltrimstr("linux/")]')
          if [ "$(jq '. - ["amd64", "arm64"] | length' <<< "$archs")" != 0 ]; then
            echo "IMAGEBUILD_CLUSTER must name the architectures of the cluster's nodes: amd64, arm64 or both." >&2
            exit 1
          fi
          images=$(imagebuild list --json | jq -c '
            [.images[] | select(.default) | {name, arch: (.platform | ltrimstr("linux/")), download_size}]')
          images=$(jq -c --argjson archs "$archs" 'map(.on_cluster = (.arch | IN($archs[])))' <<< "$images")
          echo "images=$images" >> "$GITHUB_OUTPUT"
          echo "on_cluster=$(jq -c 'map(select(.on_cluster))' <<< "$images")" >> "$GITHUB_OUTPUT"

  # The images' packages run here, so this job can write nothing.
  build:
    name: Build ${{ matrix.name }} (${{ matrix.arch }})
    needs: list
    if: needs.list.outputs.images != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.list.outputs.images) }}
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: read # to take unchanged layers and locked files from earlier pushes
    env:
      NAME: ${{ matrix.name }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      # Docker holds the image both packed and unpacked while it loads it.
      - name: Make room for a large image
        if: runner.environment == 'github-hosted' && !matrix.on_cluster
        env:
          DOWNLOAD_SIZE: ${{ matrix.download_size }}
        run: |
          free=$(df --block-size=1 --output=avail "$RUNNER_TEMP" | tail -n 1)
          if ((free < 5 * DOWNLOAD_SIZE + 4000000000)); then
            sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/{dotnet,swift} /opt/hostedtoolcache/CodeQL
          fi
      - name: Build
        id: build
        env:
          IMAGEBUILD_CACHE_DIR: ${{ runner.temp }}/cache
        run: |
          digest=$(imagebuild build "$NAME" --platform "linux/$ARCH" --locked --no-load \
            --sources-from "${REGISTRY,,}/$SOURCES" --cache-from "${REGISTRY,,}/$NAME:latest" --json | jq -r '.images[0].digest')
          echo "digest=$digest" >> "$GITHUB_OUTPUT"
          # The downloads have served, and the next steps need their room.
          rm -rf "$IMAGEBUILD_CACHE_DIR/files"
      - name: Verify in Docker
        if: ${{ !matrix.on_cluster }}
        env:
          IMAGEBUILD_CACHE_DIR: ${{ runner.temp }}/cache
          RESULTS: ${{ runner.temp }}/results
          DIGEST: ${{ steps.build.outputs.digest }}
        run: |
          IMAGEBUILD_SOURCES_FROM="${REGISTRY,,}/$SOURCES" imagebuild verify "$NAME" --platform "linux/$ARCH"
          mkdir -p "$RESULTS/verified/$NAME"
          echo "$DIGEST" > "$RESULTS/verified/$NAME/$ARCH"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !matrix.on_cluster }}
        with:
          name: verified-${{ matrix.name }}-${{ matrix.arch }}
          path: ${{ runner.temp }}/results/verified
          if-no-files-found: error
          overwrite: true
          retention-days: 1
      - name: Write the image as an OCI layout
        env:
          IMAGEBUILD_CACHE_DIR: ${{ runner.temp }}/cache
        run: |
          imagebuild build "$NAME" --platform "linux/$ARCH" --locked --no-load \
            --sources-from "${REGISTRY,,}/$SOURCES" --oci "$RUNNER_TEMP/results/image"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: image-${{ matrix.name }}-${{ matrix.arch }}
          path: ${{ runner.temp }}/results/image
          if-no-files-found: error
          overwrite: true
          retention-days: 1
          compression-level: 0

  # Nothing of the image runs here. It gets only its lasting tag, img-HASH.
  # This job downloads the locked files that the registry lacks, so it needs the logins of private sources.
  push:
    name: Push ${{ matrix.name }} (${{ matrix.arch }})
    needs: [list, build]
    strategy:
      matrix:
        include: ${{ fromJSON(needs.list.outputs.images) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write # to push the image and its locked files
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: image-${{ matrix.name }}-${{ matrix.arch }}
          merge-multiple: true
          path: ${{ runner.temp }}/results/image
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Push
        env:
          NAME: ${{ matrix.name }}
          ARCH: ${{ matrix.arch }}
          RESULTS: ${{ runner.temp }}/results
        run: |
          reference=$(imagebuild push "$NAME" "${REGISTRY,,}/$NAME" --from "$RESULTS/image" --no-tag \
            --sources-to "${REGISTRY,,}/$SOURCES")
          mkdir -p "$RESULTS/pushed/$NAME"
          echo "${reference#*@}" > "$RESULTS/pushed/$NAME/$ARCH"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: pushed-${{ matrix.name }}-${{ matrix.arch }}
          path: ${{ runner.temp }}/results/pushed
          if-no-files-found: error
          overwrite: true
          retention-days: 1

  # The cluster pulls the image, so this job needs no engine.
  cluster:
    name: Verify ${{ matrix.name }} (${{ matrix.arch }}) on the cluster
    needs: [list, push]
    if: needs.list.outputs.on_cluster != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.list.outputs.on_cluster) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: read # for the secrets check, which reads the image's history
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: pushed-${{ matrix.name }}-${{ matrix.arch }}
          merge-multiple: true
          path: ${{ runner.temp }}/results/pushed
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Log in to the cluster
        env:
          CONTENTS: ${{ secrets.IMAGEBUILD_KUBECONFIG }}
        run: |
          umask 077
          echo "${CONTENTS:?set the secret IMAGEBUILD_KUBECONFIG}" > "$RUNNER_TEMP/kubeconfig"
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >> "$GITHUB_ENV"
      - name: Verify on the cluster
        env:
          NAME: ${{ matrix.name }}
          ARCH: ${{ matrix.arch }}
          RESULTS: ${{ runner.temp }}/results
          KUBE_CONTEXT: ${{ vars.IMAGEBUILD_KUBE_CONTEXT }}
          KUBE_NAMESPACE: ${{ vars.IMAGEBUILD_KUBE_NAMESPACE }}
          IMAGEBUILD_WAIT_FOR_NODE: ${{ vars.IMAGEBUILD_WAIT_FOR_NODE }}
        run: |
          digest=$(cat "$RESULTS/pushed/$NAME/$ARCH")
          options=(--platform "linux/$ARCH" --image "${REGISTRY,,}/$NAME@$digest" --kubernetes)
          [ -z "$KUBE_CONTEXT" ] || options+=(--context "$KUBE_CONTEXT")
          [ -z "$KUBE_NAMESPACE" ] || options+=(--namespace "$KUBE_NAMESPACE")
          pod="images/$NAME.pod.yaml"
          [ -f "$pod" ] || pod=images/pod.yaml
          [ ! -f "$pod" ] || options+=(--pod "$pod")
          gpu=$(imagebuild list --json | jq --arg name "$NAME" --arg platform "linux/$ARCH" \
            '.images[] | select(.name == $name and .platform == $platform) | .gpu')
          [ "$gpu" = false ] || options+=(--require gpu)
          imagebuild verify "$NAME" "${options[@]}"
          mkdir -p "$RESULTS/verified/$NAME"
          echo "$digest" > "$RESULTS/verified/$NAME/$ARCH"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: verified-${{ matrix.name }}-${{ matrix.arch }}
          path: ${{ runner.temp }}/results/verified
          if-no-files-found: error
          overwrite: true
          retention-days: 1

  tag:
    name: Move the tags
    needs: [list, push, cluster]
    # With no cluster, that job is skipped, which by default would skip every job after it.
    if: ${{ !cancelled() && needs.push.result == 'success' && needs.cluster.result != 'failure' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      packages: write # to move the tags
    outputs:
      digests: ${{ steps.tag.outputs.digests }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: verified-*
          merge-multiple: true
          path: ${{ runner.temp }}/results/verified
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Tag the verified digests
        id: tag
        env:
          IMAGES: ${{ needs.list.outputs.images }}
          RESULTS: ${{ runner.temp }}/results
        run: |
          # Only a verify that passed records a digest, so a skipped or failed job cannot lead to a tag.
          for image in $(jq -r '.[] | "\(.name)/\(.arch)"' <<< "$IMAGES"); do
            if [ ! -s "$RESULTS/verified/$image" ]; then
              echo "$image was not verified, so no tag is moved." >&2
              exit 1
            fi
          done
          digests='{}'
          for name in $(jq -r 'map(.name) | unique[]' <<< "$IMAGES"); do
            sources=()
            for arch in $(jq -r --arg name "$name" '.[] | select(.name == $name) | .arch' <<< "$IMAGES"); do
              sources+=(--from "${REGISTRY,,}/$name@$(cat "$RESULTS/verified/$name/$arch")")
            done
            reference=$(imagebuild push "${REGISTRY,,}/$name:latest" "${sources[@]}")
            digests=$(jq -c --arg name "$name" --arg digest "${reference#*@}" '.[$name] = $digest' <<< "$digests")
          done
          echo "digests=$digests" >> "$GITHUB_OUTPUT"

  pin:
    name: Pin the manifests
    needs: tag
    if: ${{ !cancelled() && needs.tag.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open or update the pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      - name: Pin
        env:
          DIGESTS: ${{ needs.tag.outputs.digests }}
          RESULTS: ${{ runner.temp }}/results
        run: |
          mkdir -p "$RESULTS"
          jq -r 'to_entries[] | "\(.key) \(.value)"' <<< "$DIGESTS" | while read -r name digest; do
            [ -d "$MANIFESTS/$name" ] || continue
            imagebuild pin "$MANIFESTS/$name" --name "$name" --image "${REGISTRY,,}/$name@$digest" >&2
            git add --update "$MANIFESTS/$name"
            echo "- \`$name\` passed its checks as \`${REGISTRY,,}/$name@$digest\`"
          done > "$RESULTS/body.md"
      - name: Open or update the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: imagebuild/pin-manifests
          TITLE: Pin the manifests to the new images
        run: |
          if git diff --cached --quiet; then
            echo "Nothing changed."
            exit 0
          fi
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' commit --message "$TITLE"
          gh auth setup-git
          git push --force origin "HEAD:refs/heads/$BRANCH"
          # GitHub takes 65,536 characters.
          awk '(size += length + 1) > 60000 { print "\nThe rest is in the summary of the run."; exit } 1' \
            "$RUNNER_TEMP/results/body.md" > "$RUNNER_TEMP/short.md"
          number=$(gh pr list --head "$BRANCH" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not))[0].number // empty')
          if [ -n "$number" ]; then
            gh pr edit "$number" --body-file "$RUNNER_TEMP/short.md"
          else
            gh pr create --head "$BRANCH" --base "$GITHUB_REF_NAME" --title "$TITLE" --body-file "$RUNNER_TEMP/short.md"
          fi

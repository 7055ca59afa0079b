# Builds and verifies each default image, pushes what was verified, and pins the manifests to it.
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
  # The image NAME goes to REGISTRY/NAME. For another registry, change both "Log in" steps too.
  REGISTRY: ghcr.io/${{ github.repository }}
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
        run: |
          images=$(imagebuild list --json |
            jq -c '[.images[] | select(.default) | {name, arch: (.platform | ltrimstr("linux/"))}]')
          echo "images=$images" >> "$GITHUB_OUTPUT"

  # The images' packages run here, so this job can write nothing.
  verify:
    name: Verify ${{ matrix.name }} (${{ matrix.arch }})
    needs: list
    if: needs.list.outputs.images != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.list.outputs.images) }}
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: read # to take unchanged layers from the last push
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
      - name: Build
        run: >-
          imagebuild build "$NAME" --platform "linux/$ARCH" --locked
          --cache-from "${REGISTRY,,}/$NAME:latest" --oci "$RUNNER_TEMP/verified/$NAME"
      - name: Verify
        run: |
          imagebuild verify "$NAME" --platform "linux/$ARCH"
          cd "$RUNNER_TEMP/verified/$NAME"
          jq '.manifests[0] | del(.annotations)' index.json > "linux-$ARCH.json"
          rm index.json
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: verified-${{ matrix.name }}-${{ matrix.arch }}
          path: ${{ runner.temp }}/verified
          compression-level: 0
          retention-days: 1

  # Nothing is built here: the verified bytes are copied, and checked against their digests.
  push:
    name: Push
    needs: [list, verify]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      packages: write # to push the images
    outputs:
      digests: ${{ steps.push.outputs.digests }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: verified-*
          merge-multiple: true
          path: ${{ runner.temp }}/verified
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Push the verified digests
        id: push
        env:
          IMAGES: ${{ needs.list.outputs.images }}
        run: |
          digests='{}'
          for name in $(jq -r 'map(.name) | unique[]' <<< "$IMAGES"); do
            cd "$RUNNER_TEMP/verified/$name"
            jq -cjSs '{schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests: .}' \
              linux-*.json > index.json
            if [ "$(jq '.manifests | length' index.json)" -gt 1 ]; then
              # Several platforms go under one index, which becomes the layout's only entry.
              hash=$(sha256sum index.json | cut -d ' ' -f 1)
              mv index.json "blobs/sha256/$hash"
              jq --arg digest "sha256:$hash" --argjson size "$(wc -c < "blobs/sha256/$hash")" \
                '.manifests = [{mediaType, $digest, $size}]' "blobs/sha256/$hash" > index.json
            fi
            skopeo copy --all --preserve-digests oci:. "docker://${REGISTRY,,}/$name:latest"
            digests=$(jq -c --arg name "$name" --argjson all "$digests" '$all + {($name): .manifests[0].digest}' index.json)
          done
          echo "digests=$digests" >> "$GITHUB_OUTPUT"

  pin:
    name: Pin the manifests
    needs: push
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
          DIGESTS: ${{ needs.push.outputs.digests }}
        run: |
          jq -r 'to_entries[] | "\(.key) \(.value)"' <<< "$DIGESTS" | while read -r name digest; do
            [ -d "$MANIFESTS/$name" ] || continue
            imagebuild pin "$MANIFESTS/$name" --name "$name" --image "${REGISTRY,,}/$name@$digest" >&2
            git add --update "$MANIFESTS/$name"
            echo "- \`$name\` passed its checks as \`${REGISTRY,,}/$name@$digest\`"
          done > "$RUNNER_TEMP/body.md"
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
            "$RUNNER_TEMP/body.md" > "$RUNNER_TEMP/short.md"
          number=$(gh pr list --head "$BRANCH" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not))[0].number // empty')
          if [ -n "$number" ]; then
            gh pr edit "$number" --body-file "$RUNNER_TEMP/short.md"
          else
            gh pr create --head "$BRANCH" --base "$GITHUB_REF_NAME" --title "$TITLE" --body-file "$RUNNER_TEMP/short.md"
          fi

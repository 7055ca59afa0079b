# Upgrades each default image's lock, holds back what breaks the image, and opens one pull request.
name: Refresh locks

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: refresh-locks

defaults:
  run:
    shell: bash

env:
  # What pip installs imagebuild from.
  REQUIREMENT: ${{ vars.IMAGEBUILD_REQUIREMENT || '.' }}

jobs:
  list:
    name: List the images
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
          # Images that are joined by same-as make one job, under the name of the image that the others follow.
          images=$(imagebuild list --json | jq -c '
            .images | group_by([(.same_as // .name), .platform]) | map(select(any(.default)) | {
              name: (.[0] | .same_as // .name),
              arch: (.[0].platform | ltrimstr("linux/")),
              followers: (map(select(.same_as and .lock != "missing") | .name) | join(" ")),
              download_size: (map(.download_size) | add)
            })')
          echo "images=$images" >> "$GITHUB_OUTPUT"

  # Upgraded packages run here, so this job can write nothing.
  refresh:
    name: Refresh ${{ matrix.name }} (${{ matrix.arch }})
    needs: list
    if: needs.list.outputs.images != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.list.outputs.images) }}
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      NAME: ${{ matrix.name }}
      ARCH: ${{ matrix.arch }}
      FOLLOWERS: ${{ matrix.followers }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install imagebuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imagebuild"
          "$RUNNER_TEMP/imagebuild/bin/pip" install --quiet "${REQUIREMENT:?set the variable IMAGEBUILD_REQUIREMENT}"
          echo "$RUNNER_TEMP/imagebuild/bin" >> "$GITHUB_PATH"
      # The search may hold two whole images, each in the cache and in Docker.
      - name: Make room for a large image
        if: runner.environment == 'github-hosted'
        env:
          DOWNLOAD_SIZE: ${{ matrix.download_size }}
        run: |
          free=$(df --block-size=1 --output=avail "$RUNNER_TEMP" | tail -n 1)
          if ((free < 9 * DOWNLOAD_SIZE + 4000000000)); then
            sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/{dotnet,swift} /opt/hostedtoolcache/CodeQL
          fi
      - name: Upgrade, build and verify
        run: |
          result="$RUNNER_TEMP/results/refreshed/$NAME/linux-$ARCH"
          status=0
          imagebuild refresh "$NAME" --platform "linux/$ARCH" --report "$result/report.md" || status=$?
          [ ! -f "$result/report.md" ] || cat "$result/report.md" >> "$GITHUB_STEP_SUMMARY"
          [ "$status" = 0 ] || exit "$status"
          for name in "$NAME" $FOLLOWERS; do
            mkdir -p "$RUNNER_TEMP/results/refreshed/$name/linux-$ARCH"
            cp "lockfiles/$name/linux-$ARCH"/* "$RUNNER_TEMP/results/refreshed/$name/linux-$ARCH"
          done
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: refreshed-${{ matrix.name }}-${{ matrix.arch }}
          path: ${{ runner.temp }}/results/refreshed
          if-no-files-found: error
          overwrite: true
          retention-days: 1

  propose:
    name: Open the pull request
    needs: [list, refresh]
    # One broken image does not keep the others from their upgrades.
    if: ${{ !cancelled() && needs.refresh.result != 'skipped' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open or update the pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: refreshed-*
          merge-multiple: true
          path: ${{ runner.temp }}/results/refreshed
      - name: Take the locks, and no other file
        env:
          IMAGES: ${{ needs.list.outputs.images }}
          RESULTS: ${{ runner.temp }}/results
        run: |
          mkdir -p "$RESULTS"
          jq -r '.[] | "\(.arch) \(.name) \(.followers // "")"' <<< "$IMAGES" | while read -r arch names; do
            folders=()
            for name in $names; do
              # A group's locks are taken together, or not at all.
              [ -f "$RESULTS/refreshed/$name/linux-$arch/lock.json" ] || continue 2
              folders+=("lockfiles/$name/linux-$arch")
            done
            for folder in "${folders[@]}"; do
              from="$RESULTS/refreshed/${folder#lockfiles/}"
              for file in "$folder"/{lock.json,requirements*.txt}; do
                cp "$from/${file##*/}" "$file"
              done
              for file in holds.json metadata.json; do
                rm -f "$folder/$file"
                [ ! -f "$from/$file" ] || cp "$from/$file" "$folder"
              done
            done
            git add --all "${folders[@]}"
            report="$RESULTS/refreshed/${folders[0]#lockfiles/}/report.md"
            git diff --cached --quiet -- "${folders[@]}" || cat "$report" - <<< ""
          done > "$RESULTS/body.md"
      - name: Open or update the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: imagebuild/refresh-locks
          TITLE: Refresh the locks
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

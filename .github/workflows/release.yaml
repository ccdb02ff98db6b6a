# A tag such as v1.2.3 makes a release. docs/contributing.md lists the variables and the secret that it needs.
name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: checks
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # The daemons need a glibc no older than the one that they are built on.
    container: golang:1.26-bookworm
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      IMAGE: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH || github.repository_owner }}/gpuberth
      CHARTS: oci://${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH || github.repository_owner }}/charts
      TAG: ${{ github.ref_name }}
      GOFLAGS: -trimpath -buildvcs=false
    defaults:
      run:
        shell: bash
    steps:
    - name: Check the settings
      run: |
        : "${REGISTRY:?set the repository variable REGISTRY to the host of a registry}"
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: Install buildah, gh and a compiler for arm64
      run: apt-get update -qq && apt-get install -qqy --no-install-recommends buildah gh gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    - name: Build
      run: >-
        make dist VERSION="$TAG" IMAGE="$IMAGE"
        RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$TAG"
        PLATFORMS="linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64"
    - name: Push the image and the chart
      env:
        USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      run: |
        export STORAGE_DRIVER=vfs
        buildah login "$REGISTRY" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
        .cache/bin/helm registry login "$REGISTRY" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
        buildah manifest create release
        for image in dist/gpuberth-image-*.tar; do buildah manifest add release "docker-archive:$image"; done
        buildah manifest push --all release "docker://$IMAGE:${TAG#v}"
        .cache/bin/helm push "dist/gpuberth-${TAG#v}.tgz" "$CHARTS"
    - name: Publish the files
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        flags=(--repo "$GITHUB_REPOSITORY" --title "gpuberth $TAG" --generate-notes)
        if [[ $TAG == *-* ]]; then flags+=(--prerelease); fi
        gh release create "$TAG" dist/* "${flags[@]}"

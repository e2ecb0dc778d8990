# Builds the archives and the images. For a tag, it also attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  archive:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: .ci/release dist
      - run: sudo tests/check-archive dist/*.tar.gz
      - uses: actions/upload-artifact@v7
        with:
          name: archive-${{ matrix.runner }}
          path: dist/*
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image, and run the demo in it
        shell: bash
        run: |
          docker build --tag rollcage .
          docker run --rm --network none --read-only rollcage demo --yes --speed 200
          version=$(docker run --rm rollcage --version | cut -d ' ' -f 2)
          file=rollcage-$version-$(uname -m)-image.tar.gz
          docker tag rollcage "rollcage:$version"
          mkdir dist && cd dist
          docker save "rollcage:$version" | gzip >"$file"
          shasum -a 256 "$file" >"$file.sha256"
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.runner }}
          path: dist/*
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [archive, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      # This fails if the tag is not the version in Cargo.toml, because no archive then has its name.
      - run: .ci/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "${GITHUB_REF_NAME#v}" dist >dist/rollcage.yaml
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: tools/packaging/check_tag.sh "$GITHUB_REF_NAME"
      # Built with conda's tools, the packages need only glibc 2.28.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: make dist
      - run: PACKAGES=$PWD/dist tests/dist/check.sh
      - name: Attach the wheel and the tarball
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # A release that was made on the web page exists before its tag.
          gh release view "$GITHUB_REF_NAME" ||
            gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md says what changed."
          gh release upload "$GITHUB_REF_NAME" dist/*.whl dist/*.tar.gz --clobber

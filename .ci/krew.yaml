# .ci/krew-manifest fills in each word that stands between two at signs.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: rollcage
spec:
  version: v@VERSION@
  homepage: @REPOSITORY@
  shortDescription: Drain and replace nodes, one safe step at a time
  description: |
    Shows which nodes are outdated or unhealthy, and drains, replaces and
    validates them while you step, pause or watch. It works with Auto Scaling
    groups, EKS, Azure scale sets, AKS and Karpenter, and on any other cluster
    with a command of your own.
  caveats: |
    Where a message or the manual says `rollcage`, type `kubectl rollcage`.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: @REPOSITORY@/releases/download/v@VERSION@/rollcage-@VERSION@-x86_64-unknown-linux-musl.tar.gz
      sha256: "@x86_64-unknown-linux-musl@"
      files:
        - {from: "*/rollcage", to: .}
        - {from: "*/LICENSE", to: .}
      bin: rollcage
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: @REPOSITORY@/releases/download/v@VERSION@/rollcage-@VERSION@-aarch64-unknown-linux-musl.tar.gz
      sha256: "@aarch64-unknown-linux-musl@"
      files:
        - {from: "*/rollcage", to: .}
        - {from: "*/LICENSE", to: .}
      bin: rollcage
    - selector:
        matchLabels: {os: darwin, arch: amd64}
      uri: @REPOSITORY@/releases/download/v@VERSION@/rollcage-@VERSION@-x86_64-apple-darwin.tar.gz
      sha256: "@x86_64-apple-darwin@"
      files:
        - {from: "*/rollcage", to: .}
        - {from: "*/LICENSE", to: .}
      bin: rollcage
    - selector:
        matchLabels: {os: darwin, arch: arm64}
      uri: @REPOSITORY@/releases/download/v@VERSION@/rollcage-@VERSION@-aarch64-apple-darwin.tar.gz
      sha256: "@aarch64-apple-darwin@"
      files:
        - {from: "*/rollcage", to: .}
        - {from: "*/LICENSE", to: .}
      bin: rollcage

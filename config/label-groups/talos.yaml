# Upgrades Talos Linux. Change the version in both places. If your machines have system extensions,
# use the installer image of your Image Factory schematic.
# With talosctl 1.13 or later, add --drain=false, or it may uncordon the Node before rollcage has checked it.
#   rollcage --config talos.yaml
groups:
  talos:
    selector: kubernetes.io/os=linux
    # Talos boots the old image again if the new one fails, so only osImage shows that it worked.
    goal: {osImage: Talos (v1.11.5)}
    run:
      - sh
      - -c
      - talosctl upgrade --nodes "$ROLLCAGE_NODE_ADDRESS" --image ghcr.io/siderolabs/installer:v1.11.5
    expect: reboot

# Copy to ~/.config/rollcage/config.yaml, or pass with --config. Every key is optional.
maxSurge: 25%
drainTimeout: 20m
validationTimeout: 15m
groups:
  nodes-a:
    maxSurge: 2
    maxUnavailable: 1
  nodes-b: {maxSurge: 0, drainTimeout: 2h}
# keepServing: true
# leavePods: ["app=node-cache"]
# windows: ["Mon-Fri 21:00-05:00 Europe/Berlin"]
# soak: 5m
# docs/gates.md describes the `gates` and `webhook` keys.

# Copy to ~/.config/rollcage/config.yaml, or pass with --config. Every key is optional.
# `rollcage schema settings` prints a schema with which an editor completes them.
maxSurge: 25%
drainTimeout: 20m
validationTimeout: 15m
# keepServing: true
# leavePods: ["app=node-cache"]
# windows: ["Mon-Fri 21:00-05:00 Europe/Berlin"]
# soak: 5m
# docs/settings.md describes the `gates` and `webhook` keys.

# An entry has the same keys, and overrides those above for one cluster.
clusters:
  prod:
    context: admin@prod.example.com
    twoPerson: true
    groups:
      nodes-a:
        maxSurge: 2
        maxUnavailable: 1
      nodes-b: {maxSurge: 0, drainTimeout: 2h}

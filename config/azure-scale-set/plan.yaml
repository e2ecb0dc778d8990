# Declares a scale set. `plan run` creates, updates, shrinks and rolls it to match this file.
name: workers
clusters:
  main: {} # resourceGroup, subscription and the cluster's tag are found from the Nodes
steps:
  - type: ScaleSet
    name: batch
    capacity: 2
    deletePolicy: Oldest
    maxSurge: 1
    model:
      location: westeurope
      size: Standard_D4s_v5
      zones: ["1"]
      orchestration: Uniform
      image: {publisher: Canonical, offer: ubuntu, sku: server, version: "24.04.1"}
      osDisk: {sizeGB: 128}
      subnet: /subscriptions/SUBSCRIPTION/resourceGroups/GROUP/providers/Microsoft.Network/virtualNetworks/main/subnets/nodes
      sshKey: ssh-ed25519 AAAA
      bootstrap: {fromEnv: JOIN_SCRIPT}
      tags: {team: data}
      extensions:
        - {name: ApplicationHealthLinux, publisher: Microsoft.ManagedServices, version: "1.0", settings: {protocol: tcp, port: 10250}}

environment: {id: ALE/Boxing-v5}
concepts:
  - name: Player
    rules: [{colours: [[214, 214, 214]], rows: [35, 178]}]
  - name: Opponent
    rules: [{colours: [[0, 0, 0]], rows: [35, 178], columns: [25, 135]}]
anchor: Player
steps: 300000
network: {keep: 36, object_radius: 40} # a boxer is some 45 pixels tall

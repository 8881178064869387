environment: {id: ALE/Seaquest-v5}
concepts:
  # A missile has the submarine's colour, and a torpedo a diver's, but both are thin lines.
  - name: Player
    rules: [{colours: [[187, 187, 53]], rows: [45, 152], alone: false}]
  - name: Enemy
    rules:
      - colours:
          - [170, 170, 170] # submarines; the rest are sharks, which change with the wave
          - [92, 186, 92]
          - [160, 171, 79]
          - [198, 89, 179]
          - [198, 108, 58]
          - [72, 160, 72]
        rows: [45, 152]
  - name: Torpedo
    rules: [{colours: [[66, 72, 200]], rows: [45, 152], width: [3, 8], alone: true}]
  - name: Diver
    rules: [{colours: [[66, 72, 200]], rows: [45, 152], alone: false}]
  - name: Missile
    rules: [{colours: [[187, 187, 53]], rows: [45, 152], alone: true}]
  - name: Oxygen
    rules: [{colours: [[214, 214, 214]], rows: [170, 174], columns: [50, 109]}]
  - name: Collected Diver # surfacing without one costs a life
    rules: [{colours: [[24, 26, 167]], rows: [180, 186]}]
anchor: Player
network: {keep: 48, object_radius: 12, reach: 14}
guidance: {frames: 600, warm_up: 2000}

environment: {id: ALE/Assault-v5}
# A lost life makes the sky flash in any colour; the widths keep it from being labelled.
concepts:
  - name: Player
    rules: [{colours: [[66, 72, 200], [162, 162, 42]], rows: [178, 186], width: [1, 16]}]
  - name: Bomb # whatever the enemies drop, which changes with the wave
    rules:
      - colours: [[187, 187, 53], [84, 138, 210], [92, 186, 92], [214, 92, 92]]
        rows: [112, 186]
        width: [1, 16]
  - name: Enemy
    rules: [{except_colours: [[0, 0, 0], [236, 236, 236]], rows: [40, 111], width: [1, 32]}]
  - name: Missile # fired upwards, or along the ground
    rules:
      - {colours: [[236, 236, 236]], rows: [40, 186], width: [1, 8]}
      - {colours: [[214, 214, 214]], rows: [178, 186], width: [3, 7]} # the player's stripe is 8
  - name: Heat
    rules: [{colours: [[72, 160, 72], [200, 72, 72]], rows: [192, 199]}]
  - name: Mothership # its hull
    rules: [{except_colours: [[0, 0, 0]], rows: [20, 29], width: [1, 32]}]
anchor: Player
network: {keep: 38, object_radius: 13, reach: 40}
guidance: {frames: 1000, warm_up: 2000} # long enough to show bombs and flashes

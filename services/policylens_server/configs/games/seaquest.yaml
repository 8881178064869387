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
steps: 700000
network: {keep: 48, object_radius: 12, reach: 14, policy_width: 96}
guidance: {frames: 600, batches: 3}
ppo: {epochs: 3, gae_lambda: 0.9, entropy: 0.005}
predicates:
  actions: [STAY, FIRE, UP, RIGHT, LEFT, DOWN, UP+RIGHT, UP+LEFT, DOWN+RIGHT, DOWN+LEFT, UP+FIRE,
    RIGHT+FIRE, LEFT+FIRE, DOWN+FIRE, UP+RIGHT+FIRE, UP+LEFT+FIRE, DOWN+RIGHT+FIRE, DOWN+LEFT+FIRE]
  groups:
    - name: enemy side
      predicates:
        - {text: no enemy in view, when: enemy_count == 0}
        - {text: enemy to the left, when: enemy_dx < 0}
        - {text: enemy to the right, when: enemy_count > 0 and enemy_dx >= 0}
    - name: enemy height
      predicates:
        - {text: enemy above, when: enemy_dy < -5}
        - {text: enemy at the same depth, when: enemy_count > 0 and abs(enemy_dy) <= 5}
        - {text: enemy below, when: enemy_dy > 5}
    - name: depth
      predicates:
        - {text: not under water, when: player_y < 56}
        - {text: under water, when: player_y >= 56}
    - name: place
      predicates:
        - {text: submarine on the left, when: 0 < player_x < 55}
        - {text: submarine in the middle, when: 55 <= player_x <= 105}
        - {text: submarine on the right, when: player_x > 105}
    - name: oxygen
      predicates:
        - {text: oxygen low, when: oxygen_count <= 2}
        - {text: oxygen to spare, when: oxygen_count > 2}
    - name: divers
      predicates:
        - {text: no diver aboard, when: collected_diver_count == 0}
        - {text: a diver aboard, when: collected_diver_count > 0}

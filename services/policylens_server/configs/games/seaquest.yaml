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
  - name: Oxygen # it flashes black when it is nearly empty
    kind: gauge
    full_area: 300
    rules: [{colours: [[214, 214, 214], [0, 0, 0]], rows: [170, 174], columns: [50, 109]}]
  - name: Collected Diver # surfacing without one costs a life
    kind: gauge
    full_area: 90
    rules: [{colours: [[24, 26, 167]], rows: [180, 186]}]
anchor: Player
steps: 3000000
network: {revision: 2, history: 3, keep: 48, object_radius: 12, reach: 14, policy_width: 96}
guidance: {frames: 600, batches: 2}
# Without the nudge, it never finds that surfacing refills its tank.
ppo: {epochs: 3, gae_lambda: 0.9, nudge: 4, final_discount: 0.997}
predicates:
  actions: [STAY, FIRE, UP, RIGHT, LEFT, DOWN, UP+RIGHT, UP+LEFT, DOWN+RIGHT, DOWN+LEFT, UP+FIRE,
    RIGHT+FIRE, LEFT+FIRE, DOWN+FIRE, UP+RIGHT+FIRE, UP+LEFT+FIRE, DOWN+RIGHT+FIRE, DOWN+LEFT+FIRE]
  groups:
    - name: enemy side
      predicates:
        - {text: no enemy in view, when: enemy_count == 0}
        - {text: nearest enemy to the left, when: enemy_dx < -2}
        - text: nearest enemy in line
          when: player_count > 0 and enemy_count > 0 and abs(enemy_dx) <= 2
        - {text: nearest enemy to the right, when: enemy_dx > 2}
    - name: enemy height
      predicates:
        - {text: nearest enemy above, when: enemy_dy < -2}
        - text: nearest enemy level
          when: player_count > 0 and enemy_count > 0 and abs(enemy_dy) <= 2
        - {text: nearest enemy below, when: enemy_dy > 2}
    - name: depth
      predicates:
        - {text: at the surface, when: 0 < player_y < 56}
        - {text: under water, when: player_y >= 56}
    - name: place
      predicates:
        - {text: submarine on the left, when: 0 < player_x < 54}
        - {text: submarine in the middle, when: 54 <= player_x <= 106}
        - {text: submarine on the right, when: player_x > 106}
        - {text: submarine out of sight, when: player_count == 0}
    - name: oxygen
      predicates:
        - {text: oxygen nearly empty, when: oxygen_level < 0.25}
        - {text: oxygen to spare, when: oxygen_level >= 0.25}
    - name: divers
      predicates:
        - {text: no diver shown aboard, when: collected_diver_count == 0}
        - {text: a diver aboard, when: collected_diver_count > 0}

environment: {id: ALE/Seaquest-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  kind: object
  rules:
  - {colours: [[187, 187, 53]], except_colours: [], rows: [45, 152], alone: false}
- name: Enemy
  kind: object
  rules:
  - {colours: [[170, 170, 170], [92, 186, 92], [160, 171, 79], [198, 89, 179], [198, 108, 58], [72, 160, 72]], except_colours: [], rows: [45, 152]}
- name: Torpedo
  kind: object
  rules:
  - {colours: [[66, 72, 200]], except_colours: [], rows: [45, 152], width: [3, 8], alone: true}
- name: Diver
  kind: object
  rules:
  - {colours: [[66, 72, 200]], except_colours: [], rows: [45, 152], alone: false}
- name: Missile
  kind: object
  rules:
  - {colours: [[187, 187, 53]], except_colours: [], rows: [45, 152], alone: true}
- name: Oxygen
  kind: gauge
  full_area: 300.0
  rules:
  - {colours: [[214, 214, 214], [0, 0, 0]], except_colours: [], rows: [170, 174], columns: [50, 109]}
- name: Collected Diver
  kind: gauge
  full_area: 90.0
  rules:
  - {colours: [[24, 26, 167]], except_colours: [], rows: [180, 186]}
anchor: Player
steps: 3000000
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  revision: 2
  patch_size: 10
  history: 3
  keep: 48
  encoder_width: 64
  policy_width: 96
  object_radius: 12.0
  reach: 14.0
  scenery: fixed
  facing: false
  initial_bias: {}
guidance: {guider_width: 16, frames: 600, warm_up: 1000, batches: 2, learning_rate: 0.001}
ppo: {environments: 32, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.002, entropy: 0.01, nudge: 4.0, vote_cost: 0.001, clip: 0.2, discount: 0.99, final_discount: 0.997, gae_lambda: 0.9, reward_ends_round: false}
predicates:
  actions: [STAY, FIRE, UP, RIGHT, LEFT, DOWN, UP+RIGHT, UP+LEFT, DOWN+RIGHT, DOWN+LEFT, UP+FIRE, RIGHT+FIRE, LEFT+FIRE, DOWN+FIRE, UP+RIGHT+FIRE, UP+LEFT+FIRE, DOWN+RIGHT+FIRE, DOWN+LEFT+FIRE]
  groups:
  - name: enemy side
    predicates:
    - {text: no enemy in view, when: enemy_count == 0}
    - {text: nearest enemy to the left, when: enemy_dx < -2}
    - {text: nearest enemy in line, when: player_count > 0 and enemy_count > 0 and abs(enemy_dx) <= 2}
    - {text: nearest enemy to the right, when: enemy_dx > 2}
  - name: enemy height
    predicates:
    - {text: nearest enemy above, when: enemy_dy < -2}
    - {text: nearest enemy level, when: player_count > 0 and enemy_count > 0 and abs(enemy_dy) <= 2}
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

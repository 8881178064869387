environment: {id: ALE/BattleZone-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Radar
  kind: fixture
  rules:
  - {colours: [[111, 210, 111]], except_colours: [], rows: [0, 9], columns: [70, 79]}
  - {colours: [[111, 210, 111]], except_colours: [], rows: [0, 9], columns: [90, 99]}
  - {colours: [[111, 210, 111]], except_colours: [], rows: [30, 39], columns: [70, 79]}
  - {colours: [[111, 210, 111]], except_colours: [], rows: [30, 39], columns: [90, 99]}
- name: Blip
  kind: object
  rules:
  - {colours: [[236, 236, 236]], except_colours: [], rows: [4, 34], columns: [74, 95], on_lines_with: [[111, 210, 111]], width: [1, 1], alone: true}
- name: Shell
  kind: object
  rules:
  - {colours: [[236, 236, 236]], except_colours: [], rows: [88, 139], on_lines_with: [[111, 111, 111], [162, 98, 33], [134, 106, 38], [134, 134, 29], [109, 118, 43], [82, 126, 45], [50, 132, 50]]}
- name: Enemy
  kind: object
  rules:
  - {colours: [[24, 80, 128], [66, 136, 176], [142, 142, 142], [195, 144, 61], [170, 170, 170], [223, 183, 85], [148, 0, 0], [200, 72, 72], [214, 92, 92], [228, 111, 111]], except_colours: [], rows: [88, 109], on_lines_with: [[111, 111, 111], [162, 98, 33], [134, 106, 38], [134, 134, 29], [109, 118, 43], [82, 126, 45], [50, 132, 50]]}
- name: Cross Hair
  kind: fixture
  rules:
  - {colours: [[0, 0, 0]], except_colours: [], rows: [80, 84], on_lines_with: [[111, 111, 111], [162, 98, 33], [134, 106, 38], [134, 134, 29], [109, 118, 43], [82, 126, 45], [50, 132, 50]]}
- name: Lit Cross Hair
  kind: signal
  rules:
  - {colours: [[236, 200, 96]], except_colours: [], rows: [80, 84], on_lines_with: [[111, 111, 111], [162, 98, 33], [134, 106, 38], [134, 134, 29], [109, 118, 43], [82, 126, 45], [50, 132, 50]]}
anchor: Radar
steps: 4096000
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  revision: 2
  patch_size: 10
  history: 3
  keep: 20
  encoder_width: 64
  policy_width: 96
  object_radius: 8.0
  reach: 12.0
  scenery: fixed
  facing: false
  initial_bias: {}
guidance: {guider_width: 16, frames: 1000, warm_up: 2000, batches: 4, learning_rate: 0.001}
ppo: {environments: 64, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.0012, entropy: 0.012, nudge: 2.0, vote_cost: 0.0001, clip: 0.2, discount: 0.99, final_discount: 0.997, gae_lambda: 0.95, reward_unit: 2000.0, clipped_steps: 0, reward_ends_round: false}
predicates:
  actions: [STAY, FIRE, FORWARD, RIGHT, LEFT, BACK, FORWARD+RIGHT, FORWARD+LEFT, BACK+RIGHT, BACK+LEFT, FORWARD+FIRE, RIGHT+FIRE, LEFT+FIRE, BACK+FIRE, FORWARD+RIGHT+FIRE, FORWARD+LEFT+FIRE, BACK+RIGHT+FIRE, BACK+LEFT+FIRE]
  groups:
  - name: radar
    predicates:
    - {text: radar empty, when: blip_count == 0}
    - {text: nearest blip to the left, when: blip_dx < -2}
    - {text: nearest blip in line, when: radar_count > 0 and blip_count > 0 and abs(blip_dx) <= 2}
    - {text: nearest blip to the right, when: blip_dx > 2}
  - name: range
    predicates:
    - {text: nearest blip ahead, when: blip_dy < 0}
    - {text: nearest blip behind, when: blip_dy > 0}
  - name: enemy
    predicates:
    - {text: no enemy in view, when: enemy_count == 0}
    - {text: nearest enemy far left, when: enemy_dx < -8}
    - {text: nearest enemy ahead, when: radar_count > 0 and enemy_count > 0 and abs(enemy_dx) <= 8}
    - {text: nearest enemy far right, when: enemy_dx > 8}
  - name: aim
    predicates:
    - {text: cross hair lit, when: lit_cross_hair_count > 0}
    - {text: cross hair not lit, when: lit_cross_hair_count == 0}
  - name: shell
    predicates:
    - {text: a shell in view, when: shell_count > 0}
    - {text: no shell in view, when: shell_count == 0}

environment: {id: ALE/Assault-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  kind: object
  rules:
  - {colours: [[66, 72, 200], [162, 162, 42]], except_colours: [], rows: [178, 186], width: [1, 16]}
- name: Bomb
  kind: object
  rules:
  - {colours: [[187, 187, 53], [84, 138, 210], [92, 186, 92], [214, 92, 92]], except_colours: [], rows: [112, 186], width: [1, 16]}
- name: Enemy
  kind: object
  rules:
  - {except_colours: [[0, 0, 0], [236, 236, 236]], rows: [40, 111], width: [1, 32]}
- name: Missile
  kind: object
  rules:
  - {colours: [[236, 236, 236]], except_colours: [], rows: [40, 186], width: [1, 8]}
  - {colours: [[214, 214, 214]], except_colours: [], rows: [178, 186], width: [3, 7]}
- name: Heat
  kind: gauge
  full_area: 512.0
  rules:
  - {colours: [[72, 160, 72], [200, 72, 72]], except_colours: [], rows: [192, 199]}
- name: Mothership
  kind: object
  rules:
  - {except_colours: [[0, 0, 0]], rows: [20, 29], width: [1, 32]}
anchor: Player
steps: 4997120
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  revision: 2
  patch_size: 10
  history: 3
  keep: 38
  encoder_width: 64
  policy_width: 96
  object_radius: 13.0
  reach: 40.0
  scenery: changing
  facing: false
  initial_bias: {}
guidance: {guider_width: 16, frames: 1000, warm_up: 1000, batches: 3, learning_rate: 0.001}
ppo: {environments: 64, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.0015, entropy: 0.005, nudge: 0.0, gauge_noise: 0.07, vote_cost: 0.001, clip: 0.2, discount: 0.99, final_discount: 0.997, gae_lambda: 0.9, clipped_steps: 0, reward_ends_round: false}
predicates:
  actions: [STAY, WAIT, SHOOT OVERHEAD, RIGHT, LEFT, SHOOT RIGHT, SHOOT LEFT]
  groups:
  - name: enemy
    predicates:
    - {text: no enemy in view, when: enemy_count == 0}
    - {text: nearest enemy far left, when: enemy_dx < -8}
    - {text: nearest enemy overhead, when: player_count > 0 and enemy_count > 0 and abs(enemy_dx) <= 8}
    - {text: nearest enemy far right, when: enemy_dx > 8}
  - name: bomb
    predicates:
    - {text: no bomb in view, when: bomb_count == 0}
    - {text: nearest bomb far left, when: bomb_dx < -8}
    - {text: nearest bomb overhead, when: player_count > 0 and bomb_count > 0 and abs(bomb_dx) <= 8}
    - {text: nearest bomb far right, when: bomb_dx > 8}
  - name: place
    predicates:
    - {text: cannon on the left, when: 0 < player_x < 54}
    - {text: cannon in the middle, when: 54 <= player_x <= 106}
    - {text: cannon on the right, when: player_x > 106}
    - {text: cannon out of sight, when: player_count == 0}
  - name: shot
    predicates:
    - {text: a shot in flight, when: missile_count > 0}
    - {text: no shot in view, when: missile_count == 0}
  - name: heat
    predicates:
    - {text: heat under three quarters, when: heat_level < 0.75}
    - {text: cannon hot, when: heat_level >= 0.75}

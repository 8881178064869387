environment: {id: ALE/Enduro-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  kind: object
  rules:
  - {colours: [[192, 192, 192]], except_colours: [], rows: [134, 154], width: [2, 32]}
- name: Car
  kind: object
  rules:
  - {except_colours: [[0, 68, 0], [20, 60, 0], [48, 56, 0], [236, 236, 236], [0, 0, 0], [74, 74, 74], [111, 111, 111], [142, 142, 142], [170, 170, 170], [192, 192, 192]], rows: [70, 154]}
- name: Road Edge
  kind: object
  rules:
  - {colours: [[170, 170, 170], [192, 192, 192]], except_colours: [], rows: [130, 149], width: [1, 1]}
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
  keep: 24
  encoder_width: 64
  policy_width: 128
  object_radius: 14.0
  reach: 20.0
  scenery: changing
  facing: false
  initial_bias: {FIRE: 2.0, RIGHTFIRE: 2.0, LEFTFIRE: 2.0}
guidance: {guider_width: 16, frames: 2000, warm_up: 1500, batches: 4, learning_rate: 0.001}
ppo: {environments: 64, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.0015, entropy: 0.01, nudge: 0.0, vote_cost: 0.001, clip: 0.2, discount: 0.99, gae_lambda: 0.9, reward_ends_round: false}
predicates:
  actions: [COAST, ACCELERATE, RIGHT, LEFT, BRAKE, BRAKE+RIGHT, BRAKE+LEFT, ACCELERATE+RIGHT, ACCELERATE+LEFT]
  groups:
  - name: side
    predicates:
    - {text: nearer the left edge, when: road_edge_dx < 0}
    - {text: nearer the right edge, when: road_edge_dx > 0}
  - name: edge
    predicates:
    - {text: near the road's edge, when: player_count > 0 and road_edge_count > 0 and abs(road_edge_dx) < 22}
    - {text: clear of the road's edge, when: abs(road_edge_dx) >= 22}
    - {text: no edge in view, when: road_edge_count == 0}
  - name: car side
    predicates:
    - {text: no car in view, when: car_count == 0}
    - {text: nearest car to the left, when: car_dx < -2}
    - {text: nearest car in line, when: player_count > 0 and car_count > 0 and abs(car_dx) <= 2}
    - {text: nearest car to the right, when: car_dx > 2}
  - name: car range
    predicates:
    - {text: a car close, when: player_count > 0 and car_count > 0 and car_dy >= -35}
    - {text: nearest car far ahead, when: car_dy < -35}
  - name: drift
    predicates:
    - {text: moving left, when: player_vx < -0.5}
    - {text: holding its line, when: player_count > 0 and abs(player_vx) <= 0.5}
    - {text: moving right, when: player_vx > 0.5}

environment: {id: ALE/Enduro-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  rules:
  - colours:
    - [192, 192, 192]
    except_colours: []
    rows: [134, 154]
    width: [2, 32]
- name: Car
  rules:
  - except_colours:
    - [0, 68, 0]
    - [20, 60, 0]
    - [48, 56, 0]
    - [236, 236, 236]
    - [0, 0, 0]
    - [74, 74, 74]
    - [111, 111, 111]
    - [142, 142, 142]
    - [170, 170, 170]
    - [192, 192, 192]
    rows: [70, 154]
- name: Road Edge
  rules:
  - colours:
    - [170, 170, 170]
    - [192, 192, 192]
    except_colours: []
    rows: [130, 149]
    width: [1, 1]
anchor: Player
steps: 1000000
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  keep: 24
  encoder_width: 64
  policy_width: 128
  object_radius: 14.0
  reach: 20.0
  scenery: changing
  initial_bias: {FIRE: 3.0, RIGHTFIRE: 3.0, LEFTFIRE: 3.0}
guidance: {guider_width: 16, frames: 2000, warm_up: 1500, batches: 4, learning_rate: 0.001}
ppo: {environments: 32, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.0015,
  entropy: 0.005, clip: 0.2, discount: 0.99, gae_lambda: 0.9, reward_ends_round: false}
predicates:
  actions: [COAST, ACCELERATE, RIGHT, LEFT, BRAKE, BRAKE+RIGHT, BRAKE+LEFT, ACCELERATE+RIGHT,
    ACCELERATE+LEFT]
  groups:
  - name: side
    predicates:
    - {text: on the left half of the road, when: road_edge_dx < 0}
    - {text: on the right half of the road, when: road_edge_dx >= 0}
  - name: edge
    predicates:
    - {text: near the road's edge, when: road_edge_count > 0 and abs(road_edge_dx)
        < 22}
    - {text: clear of the road's edge, when: road_edge_count == 0 or abs(road_edge_dx)
        >= 22}
  - name: car side
    predicates:
    - {text: next car to the left, when: car_dx < 0}
    - {text: next car ahead or to the right, when: car_count > 0 and car_dx >= 0}
    - {text: no car in view, when: car_count == 0}
  - name: car range
    predicates:
    - {text: a car close, when: car_count > 0 and car_dy >= -35}
    - {text: no car close, when: car_count == 0 or car_dy < -35}
  - name: drift
    predicates:
    - {text: drifting left, when: player_vx < -0.5}
    - {text: not drifting left, when: player_vx >= -0.5}

environment: {id: ALE/Pong-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  rules:
  - colours:
    - [92, 186, 92]
    except_colours: []
    rows: [34, 193]
- name: Ball
  rules:
  - colours:
    - [236, 236, 236]
    except_colours: []
    rows: [34, 193]
- name: Opponent
  rules:
  - colours:
    - [213, 130, 74]
    except_colours: []
    rows: [34, 193]
anchor: Player
steps: 4997120
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  keep: 12
  encoder_width: 64
  policy_width: 128
  object_radius: 18.0
  reach: 24.0
  scenery: fixed
  initial_bias: {}
guidance: {guider_width: 16, frames: 200, warm_up: 1000, batches: 2, learning_rate: 0.001}
ppo: {environments: 64, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.0015,
  entropy: 0.01, clip: 0.2, discount: 0.99, gae_lambda: 0.9, reward_ends_round: true}
predicates:
  actions: [STAY, STAY, UP, DOWN, UP, DOWN]
  groups:
  - name: direction
    predicates:
    - {text: ball not approaching, when: ball_vx <= 0}
    - {text: ball approaching, when: ball_vx > 0}
  - name: height
    predicates:
    - {text: ball above the paddle, when: ball_dy < 0}
    - {text: ball level or below, when: ball_dy >= 0}
  - name: paddle motion
    predicates:
    - {text: paddle moving up, when: player_vy < -2}
    - {text: paddle still, when: abs(player_vy) <= 2}
    - {text: paddle moving down, when: player_vy > 2}
  - name: paddle place
    predicates:
    - {text: paddle off the bottom, when: player_y <= 175}
    - {text: paddle at the bottom, when: player_y > 175}

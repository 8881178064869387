environment: {id: ALE/Pong-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  kind: object
  rules:
  - {colours: [[92, 186, 92]], except_colours: [], rows: [34, 193]}
- name: Ball
  kind: object
  rules:
  - {colours: [[236, 236, 236]], except_colours: [], rows: [34, 193]}
- name: Opponent
  kind: object
  rules:
  - {colours: [[213, 130, 74]], except_colours: [], rows: [34, 193]}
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
  keep: 12
  encoder_width: 64
  policy_width: 128
  object_radius: 18.0
  reach: 40.0
  scenery: fixed
  facing: false
  wavelengths: [64.0, 32.0, 16.0]
  initial_bias: {}
guidance: {guider_width: 16, frames: 200, warm_up: 1000, batches: 4, learning_rate: 0.001}
learner: ppo
ppo: {environments: 128, horizon: 64, optimiser: muon, learning_rate: 0.003, nudge: 0.0, random_actions: 0.0, gauge_noise: 0.0, vote_cost: 0.001, discount: 0.99, reward_ends_round: true, minibatches: 4, epochs: 6, entropy: 0.01, clip: 0.2, final_discount: 0.997, gae_lambda: 0.8, clipped_steps: 0}
predicates:
  actions: {'0': STAY, '1': STAY, '2': UP, '3': DOWN, '4': UP, '5': DOWN}
  groups:
  - name: direction
    predicates:
    - {text: no ball in view, when: ball_count == 0}
    - {text: ball approaching, when: ball_approach > 0.5}
    - {text: ball not approaching, when: player_count > 0 and ball_count > 0 and ball_approach <= 0.5}
  - name: height
    predicates:
    - {text: ball above the paddle, when: ball_dy < -2}
    - {text: ball level with the paddle, when: player_count > 0 and ball_count > 0 and abs(ball_dy) <= 2}
    - {text: ball below the paddle, when: ball_dy > 2}
  - name: paddle motion
    predicates:
    - {text: paddle moving up, when: player_vy < -0.5}
    - {text: paddle standing still, when: player_count > 0 and abs(player_vx) <= 0.5 and abs(player_vy) <= 0.5}
    - {text: paddle moving down, when: player_vy > 0.5}
  - name: paddle place
    predicates:
    - {text: paddle high up, when: 0 < player_y < 70}
    - {text: paddle in the middle, when: 70 <= player_y <= 140}
    - {text: paddle low down, when: player_y > 140}
    - {text: paddle out of sight, when: player_count == 0}

environment: {id: ALE/Pong-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Paddle
  kind: object
  rules: []
anchor: Paddle
steps: 32
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  revision: 2
  patch_size: 10
  keep: 4
  encoder_width: 4
  policy_width: 4
  object_radius: 13.0
  reach: 24.0
  scenery: fixed
  facing: false
  initial_bias: {}
guidance: {guider_width: 4, frames: 200, warm_up: 20, batches: 4, learning_rate: 0.001}
ppo: {environments: 2, horizon: 8, minibatches: 2, epochs: 1, learning_rate: 0.002, entropy: 0.01, nudge: 0.0, gauge_noise: 0.0, vote_cost: 0.001, clip: 0.2, discount: 0.99, gae_lambda: 0.95, clipped_steps: 0, reward_ends_round: false}

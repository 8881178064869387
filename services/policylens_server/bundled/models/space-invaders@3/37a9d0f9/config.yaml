environment: {id: ALE/SpaceInvaders-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: true}
concepts:
- name: Player
  kind: object
  rules:
  - {colours: [[50, 132, 50]], except_colours: [], rows: [185, 194]}
- name: Laser
  kind: object
  rules:
  - {colours: [[142, 142, 142]], except_colours: [], rows: [0, 194]}
- name: Command Ship
  kind: object
  rules:
  - {colours: [[151, 25, 122]], except_colours: [], rows: [10, 19]}
- name: Alien
  kind: object
  rules:
  - {colours: [[134, 134, 29]], except_colours: [], rows: [20, 194]}
- name: Shield
  kind: fixture
  rules:
  - {colours: [[181, 83, 40]], except_colours: [], rows: [160, 174]}
anchor: Player
steps: 4997120
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  revision: 2
  patch_size: 10
  history: 9
  keep: 136
  objects: 48
  encoder_width: 64
  policy_width: 96
  object_radius: 9.0
  reach: 12.0
  scenery: fixed
  facing: false
  initial_bias: {}
guidance: {guider_width: 16, frames: 600, warm_up: 1000, batches: 1, learning_rate: 0.001}
learner: q_learning
q_learning: {environments: 32, horizon: 64, learning_rate: 0.0007, nudge: 0.0, random_actions: 0.01, gauge_noise: 0.0, vote_cost: 0.0002, discount: 0.995, reward_unit: 20.0, reward_ends_round: false, batches: 32, batch_size: 256, replay_steps: 1000000, learning_starts: 20000, n_steps: 6, target_period: 100, temperature: 0.03, munchausen: 0.9, priority: 0.5, life_cost: 1.0}
predicates:
  actions: {'0': STAY, '1': FIRE, '2': RIGHT, '3': LEFT, '4': RIGHT+FIRE, '5': LEFT+FIRE}
  groups:
  - name: alien
    predicates:
    - {text: no alien in view, when: alien_count == 0}
    - {text: nearest alien to the left, when: alien_dx < -2}
    - {text: nearest alien in line, when: player_count > 0 and alien_count > 0 and abs(alien_dx) <= 2}
    - {text: nearest alien to the right, when: alien_dx > 2}
  - name: crowd
    predicates:
    - {text: few aliens left, when: 0 < alien_count <= 12}
    - {text: many aliens left, when: alien_count > 12}
  - name: shield
    predicates:
    - {text: under a shield, when: player_count > 0 and shield_count > 0 and abs(shield_dx) <= 5}
    - {text: in the open, when: player_count > 0 and (shield_count == 0 or abs(shield_dx) > 5)}
  - name: bomb
    predicates:
    - {text: no laser in view, when: laser_count == 0}
    - {text: nearest laser falling overhead, when: player_count > 0 and laser_vy > 0.5 and abs(laser_dx) <= 8}
    - {text: nearest laser no threat, when: player_count > 0 and laser_count > 0 and (laser_vy <= 0.5 or abs(laser_dx) > 8)}
  - name: place
    predicates:
    - {text: cannon on the left, when: 0 < player_x < 54}
    - {text: cannon in the middle, when: 54 <= player_x <= 106}
    - {text: cannon on the right, when: player_x > 106}
    - {text: cannon out of sight, when: player_count == 0}
  - name: motion
    predicates:
    - {text: moving left, when: player_vx < -0.5}
    - {text: holding its place, when: player_count > 0 and abs(player_vx) <= 0.5}
    - {text: moving right, when: player_vx > 0.5}

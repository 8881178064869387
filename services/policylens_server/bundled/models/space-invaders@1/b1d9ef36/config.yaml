environment: {id: ALE/SpaceInvaders-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: true}
concepts:
- name: Player
  rules:
  - colours:
    - [50, 132, 50]
    except_colours: []
    rows: [185, 194]
- name: Laser
  rules:
  - colours:
    - [142, 142, 142]
    except_colours: []
    rows: [0, 194]
- name: Command Ship
  rules:
  - colours:
    - [151, 25, 122]
    except_colours: []
    rows: [10, 19]
- name: Alien
  rules:
  - colours:
    - [134, 134, 29]
    except_colours: []
    rows: [20, 194]
- name: Shield
  rules:
  - colours:
    - [181, 83, 40]
    except_colours: []
    rows: [160, 174]
anchor: Player
steps: 2000000
seed: 0
device: cpu
processes: 1
network:
  architecture: sparse
  keep: 124
  encoder_width: 64
  policy_width: 64
  object_radius: 9.0
  reach: 12.0
  scenery: fixed
  initial_bias: {}
guidance: {guider_width: 16, frames: 600, warm_up: 1000, batches: 2, learning_rate: 0.001}
ppo: {environments: 64, horizon: 64, minibatches: 16, epochs: 2, learning_rate: 0.0008,
  entropy: 0.01, clip: 0.2, discount: 0.99, gae_lambda: 0.9, reward_ends_round: false}
predicates:
  actions: [STAY, FIRE, RIGHT, LEFT, RIGHT+FIRE, LEFT+FIRE]
  groups:
  - name: alien
    predicates:
    - {text: no alien in view, when: alien_count == 0}
    - {text: nearest alien to the left, when: alien_dx < -5}
    - {text: nearest alien straight above, when: alien_count > 0 and abs(alien_dx)
        <= 5}
    - {text: nearest alien to the right, when: alien_dx > 5}
  - name: crowd
    predicates:
    - {text: few aliens left, when: alien_count <= 12}
    - {text: many aliens left, when: alien_count > 12}
  - name: shield
    predicates:
    - {text: under a shield, when: shield_count > 0 and abs(shield_dx) <= 5}
    - {text: in the open, when: shield_count == 0 or abs(shield_dx) > 5}
  - name: shot
    predicates:
    - {text: no laser in view, when: laser_count == 0}
    - {text: its own shot nearest, when: laser_count > 0 and laser_vy <= 0}
    - {text: a bomb falling, when: laser_vy > 0}
  - name: place
    predicates:
    - {text: cannon on the left, when: 0 < player_x < 60}
    - {text: cannon in the middle, when: 60 <= player_x <= 100}
    - {text: cannon on the right, when: player_x > 100}
    - {text: cannon out of sight, when: player_count == 0}
  - name: motion
    predicates:
    - {text: cannon moving left, when: player_vx < -0.5}
    - {text: cannon not moving sideways, when: abs(player_vx) <= 0.5}
    - {text: cannon moving right, when: player_vx > 0.5}

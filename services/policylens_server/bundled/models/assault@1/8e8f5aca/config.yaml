environment: {id: ALE/Assault-v5, frame_skip: 4, sticky_actions: 0.25, pool_frames: false}
concepts:
- name: Player
  rules:
  - colours:
    - [66, 72, 200]
    - [162, 162, 42]
    except_colours: []
    rows: [178, 186]
    width: [1, 16]
- name: Bomb
  rules:
  - colours:
    - [187, 187, 53]
    - [84, 138, 210]
    - [92, 186, 92]
    - [214, 92, 92]
    except_colours: []
    rows: [112, 186]
    width: [1, 16]
- name: Enemy
  rules:
  - except_colours:
    - [0, 0, 0]
    - [236, 236, 236]
    rows: [40, 111]
    width: [1, 32]
- name: Missile
  rules:
  - colours:
    - [236, 236, 236]
    except_colours: []
    rows: [40, 186]
    width: [1, 8]
  - colours:
    - [214, 214, 214]
    except_colours: []
    rows: [178, 186]
    width: [3, 7]
- name: Heat
  rules:
  - colours:
    - [72, 160, 72]
    - [200, 72, 72]
    except_colours: []
    rows: [192, 199]
- name: Mothership
  rules:
  - except_colours:
    - [0, 0, 0]
    rows: [20, 29]
    width: [1, 32]
anchor: Player
steps: 2000000
seed: 1
device: cpu
processes: 1
network:
  architecture: sparse
  keep: 38
  encoder_width: 64
  policy_width: 96
  object_radius: 13.0
  reach: 40.0
  scenery: changing
  initial_bias: {}
guidance: {guider_width: 16, frames: 1000, warm_up: 1000, batches: 3, learning_rate: 0.001}
ppo: {environments: 64, horizon: 64, minibatches: 8, epochs: 3, learning_rate: 0.0012,
  entropy: 0.005, clip: 0.2, discount: 0.99, gae_lambda: 0.95, reward_ends_round: false}
predicates:
  actions: [STAY, WAIT, SHOOT OVERHEAD, RIGHT, LEFT, SHOOT RIGHT, SHOOT LEFT]
  groups:
  - name: enemy
    predicates:
    - {text: no enemy in view, when: enemy_count == 0}
    - {text: enemy to the left, when: enemy_dx < -8}
    - {text: enemy straight above, when: enemy_count > 0 and abs(enemy_dx) <= 8}
    - {text: enemy to the right, when: enemy_dx > 8}
  - name: bomb
    predicates:
    - {text: no bomb falling, when: bomb_count == 0}
    - {text: bomb to the left, when: bomb_dx < -10}
    - {text: bomb straight above, when: bomb_count > 0 and abs(bomb_dx) <= 10}
    - {text: bomb to the right, when: bomb_dx > 10}
  - name: place
    predicates:
    - {text: cannon on the left, when: 0 < player_x < 55}
    - {text: cannon in the middle, when: 55 <= player_x <= 105}
    - {text: cannon on the right, when: player_x > 105}
    - {text: cannon out of sight, when: player_count == 0}
  - name: shot
    predicates:
    - {text: a shot in flight, when: missile_count > 0}
    - {text: no shot in flight, when: missile_count == 0}
  - name: heat
    predicates:
    - {text: cannon cool, when: heat_count <= 2}
    - {text: cannon hot, when: heat_count > 2}

# The player's laser and the aliens' take turns by frame, so without pooling theirs never shows.
environment: {id: ALE/SpaceInvaders-v5, pool_frames: true}
concepts:
  - name: Player
    rules: [{colours: [[50, 132, 50]], rows: [185, 194]}]
  - name: Laser
    rules: [{colours: [[142, 142, 142]], rows: [0, 194]}]
  - name: Command Ship
    rules: [{colours: [[151, 25, 122]], rows: [10, 19]}]
  - name: Alien
    rules: [{colours: [[134, 134, 29]], rows: [20, 194]}]
  - name: Shield
    kind: fixture
    rules: [{colours: [[181, 83, 40]], rows: [160, 174]}]
anchor: Player
steps: 4997120 # the last whole update under 5M
# The aliens step only every few frames, so it takes a longer history to see which way they march.
network: {revision: 2, history: 9, keep: 136, objects: 48, object_radius: 9, reach: 12, policy_width: 96}
guidance: {frames: 600, batches: 1}
# Games are lost on a few rare steps, which PPO sees once and Q-learning replays.
learner: q_learning
q_learning: {reward_unit: 20}
predicates:
  actions: [STAY, FIRE, RIGHT, LEFT, RIGHT+FIRE, LEFT+FIRE]
  groups:
    - name: alien
      predicates:
        - {text: no alien in view, when: alien_count == 0}
        - {text: nearest alien to the left, when: alien_dx < -2}
        - text: nearest alien in line
          when: player_count > 0 and alien_count > 0 and abs(alien_dx) <= 2
        - {text: nearest alien to the right, when: alien_dx > 2}
    - name: crowd
      predicates:
        - {text: few aliens left, when: 0 < alien_count <= 12}
        - {text: many aliens left, when: alien_count > 12}
    - name: shield
      predicates:
        - text: under a shield
          when: player_count > 0 and shield_count > 0 and abs(shield_dx) <= 5
        - {text: in the open, when: player_count > 0 and (shield_count == 0 or abs(shield_dx) > 5)}
    - name: bomb
      predicates:
        - {text: no laser in view, when: laser_count == 0}
        - text: nearest laser falling overhead
          when: player_count > 0 and laser_vy > 0.5 and abs(laser_dx) <= 8
        - text: nearest laser no threat
          when: player_count > 0 and laser_count > 0 and (laser_vy <= 0.5 or abs(laser_dx) > 8)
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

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
    rules: [{colours: [[181, 83, 40]], rows: [160, 174]}]
anchor: Player
steps: 2000000
network: {keep: 124, object_radius: 9, reach: 12}
guidance: {frames: 600, batches: 2}
ppo: {environments: 64, minibatches: 16, epochs: 2, learning_rate: 0.0008, gae_lambda: 0.9}
predicates:
  actions: [STAY, FIRE, RIGHT, LEFT, RIGHT+FIRE, LEFT+FIRE]
  groups:
    - name: alien
      predicates:
        - {text: nearest alien to the left, when: alien_dx < 0}
        - {text: nearest alien not to the left, when: alien_dx >= 0}
    - name: crowd
      predicates:
        - {text: few aliens left, when: alien_count <= 12}
        - {text: many aliens left, when: alien_count > 12}
    - name: shield
      predicates:
        - {text: under a shield, when: shield_count > 0 and abs(shield_dx) <= 5}
        - {text: in the open, when: shield_count == 0 or abs(shield_dx) > 5}
    - name: bomb
      predicates:
        - {text: a bomb overhead, when: laser_vy > 0 and abs(laser_dx) <= 12}
        - {text: no bomb overhead, when: laser_vy <= 0 or abs(laser_dx) > 12}
    - name: place
      predicates:
        - {text: cannon on the left, when: player_x < 80}
        - {text: cannon on the right, when: player_x >= 80}
    - name: motion
      predicates:
        - {text: moving right, when: player_vx > 0.5}
        - {text: not moving right, when: player_vx <= 0.5}

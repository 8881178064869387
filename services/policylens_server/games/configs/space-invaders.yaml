# The stock environment shows the player's laser but never the aliens': they take turns by frame.
environment: {id: ALE/SpaceInvaders-v5}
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
steps: 450000
network: {keep: 124, object_radius: 9, reach: 12}
guidance: {frames: 600, batches: 2}
ppo: {epochs: 2, entropy: 0.005}
predicates:
  actions: [STAY, FIRE, RIGHT, LEFT, RIGHT+FIRE, LEFT+FIRE]
  groups:
    - name: alien
      predicates:
        - {text: no alien in view, when: alien_count == 0}
        - {text: nearest alien to the left, when: alien_dx < -5}
        - {text: nearest alien straight above, when: alien_count > 0 and abs(alien_dx) <= 5}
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
        - {text: a shot in flight, when: laser_count > 0}
        - {text: no shot in flight, when: laser_count == 0}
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

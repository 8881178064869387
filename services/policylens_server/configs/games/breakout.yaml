environment: {id: ALE/Breakout-v5}
concepts:
  # The ball takes the colour of each row of bricks that it passes, and elsewhere the paddle's.
  - name: Ball
    rules:
      - {except_colours: [[0, 0, 0]], rows: [32, 196], columns: [8, 151], width: [1, 2]}
  - name: Player
    rules: [{colours: [[200, 72, 72]], rows: [189, 192], columns: [8, 151], width: [3, 24]}]
  - name: Bricks
    rules: [{except_colours: [[0, 0, 0]], rows: [57, 92], columns: [8, 151], width: [3, 144]}]
anchor: Player
network: {keep: 92, object_radius: 20, reach: 20}
guidance: {frames: 600, warm_up: 1500}
predicates:
  actions: [STAY, SERVE, RIGHT, LEFT]
  groups:
    - name: side
      predicates:
        - {text: no ball in view, when: ball_count == 0}
        - {text: ball left of the paddle, when: ball_count > 0 and ball_dx < -6}
        - {text: ball over the paddle, when: ball_count > 0 and abs(ball_dx) <= 6}
        - {text: ball right of the paddle, when: ball_count > 0 and ball_dx > 6}
    - name: fall
      predicates:
        - {text: ball falling, when: ball_vy > 0}
        - {text: ball not falling, when: ball_vy <= 0}
    - name: height
      predicates:
        - {text: ball low, when: ball_count > 0 and ball_dy >= -40}
        - {text: ball high, when: ball_count > 0 and ball_dy < -40}
    - name: place
      predicates:
        - {text: paddle on the left, when: player_count > 0 and player_x < 80}
        - {text: paddle on the right, when: player_count > 0 and player_x >= 80}

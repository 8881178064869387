environment: {id: ALE/Pong-v5}
concepts:
  - name: Player
    rules: [{colours: [[92, 186, 92]], rows: [34, 193]}]
  - name: Ball
    rules: [{colours: [[236, 236, 236]], rows: [34, 193]}]
  - name: Opponent
    rules: [{colours: [[213, 130, 74]], rows: [34, 193]}]
anchor: Player
steps: 2500000
network: {keep: 12, object_radius: 18, policy_width: 128}
guidance: {batches: 2}
ppo: {reward_ends_round: true, gae_lambda: 0.9, entropy: 0.005, learning_rate: 0.0015}
predicates:
  actions: [STAY, FIRE, UP, DOWN, UP+FIRE, DOWN+FIRE]
  groups:
    - name: direction
      predicates:
        - {text: no ball in play, when: ball_count == 0}
        - {text: ball leaving, when: ball_count > 0 and ball_vx <= 0}
        - {text: ball approaching from afar, when: ball_vx > 0 and ball_dx < -45}
        - {text: ball about to arrive, when: ball_vx > 0 and ball_dx >= -45}
    - name: height
      predicates:
        - {text: ball above the paddle, when: ball_dy < -6}
        - {text: ball level with the paddle, when: ball_count > 0 and abs(ball_dy) <= 6}
        - {text: ball below the paddle, when: ball_dy > 6}
    - name: climb
      predicates:
        - {text: ball rising, when: ball_vy < -1}
        - {text: ball falling, when: ball_vy > 1}
    - name: paddle motion
      predicates:
        - {text: paddle moving up, when: player_vy < -2}
        - {text: paddle still, when: abs(player_vy) <= 2}
        - {text: paddle moving down, when: player_vy > 2}
    - name: paddle place
      predicates:
        - {text: paddle high, when: player_y < 85}
        - {text: paddle mid-court, when: 85 <= player_y <= 145}
        - {text: paddle low, when: player_y > 145}
